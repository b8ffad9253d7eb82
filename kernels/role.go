package kernels

// A Role says what an operand's values mean. The checks of saved ops, and the
// values that are made up for an op, go by its operands' roles and never by its name.
type Role string

// The roles of operands of any floating-point type. The zero Role is that of an activation or a weight.
const (
	RoleResidual  Role = "residual" // it is added to the result, and may be the output itself
	RoleGain      Role = "gain"     // the weight of a norm
	RoleBias      Role = "bias"
	RoleQueries   Role = "queries"
	RoleKeys      Role = "keys" // a paged cache
	RoleValues    Role = "values"
	RoleKeyScales Role = "key_scales" // this and the next are as in a [Latent]
	RoleRopeKeys  Role = "rope_keys"
	RoleSinks     Role = "sinks"
	RoleState     Role = "state" // of each sequence, in its slot; it is read and then written
	RoleGate      Role = "gate"  // it goes through a sigmoid
	RoleDecay     Role = "decay" // it goes through an exponential
	RoleTaps      Role = "taps"  // small weights of either sign
)

// The roles of I32 operands.
const (
	RoleIndex       Role = "index"     // rows of the op's first input
	RoleTokens      Role = "tokens"    // or [NoToken], in an op with logits
	RolePositions   Role = "positions" // in their sequences
	RoleSlots       Role = "slots"     // this and the next five are as in a [Step]
	RoleRowStarts   Role = "row_starts"
	RoleLengths     Role = "lengths"
	RolePageStarts  Role = "page_starts"
	RolePageTable   Role = "page_table"
	RoleStateSlots  Role = "state_slots"
	RolePicks       Role = "picks" // this and the next are as in [Picks]
	RoleCounts      Role = "counts"
	RoleExpertTable Role = "expert_table"
	RoleDraws       Role = "draws"  // any numbers
	RoleChosen      Role = "chosen" // each row's experts
	RoleRouted      Role = "routed" // the same, among those of all ranks
	RoleOwn         Role = "own"    // and renumbered for one
	RoleTopK        Role = "top_k"
	RoleStarts      Role = "starts" // this and the next are as in [Penalties]
	RoleIDs         Role = "ids"
)

// The roles of F32 operands.
const (
	RoleLogits      Role = "logits"
	RoleScores      Role = "scores" // of the keys that a row sees; the rest of the row is undefined
	RoleLogProbs    Role = "log_probs"
	RoleShares      Role = "shares" // of each row's experts
	RoleFreqs       Role = "freqs"
	RoleAngles      Role = "angles"
	RoleTemperature Role = "temperature" // this and the next three are as in [Sampling]
	RoleTopP        Role = "top_p"
	RoleMinP        Role = "min_p"
	RoleDraw        Role = "draw"
	RoleFactor      Role = "factor" // this and the next are as in [Penalties]
	RoleShift       Role = "shift"
)

// dtype returns the type that a role fixes, or zero, and whether there is such a role.
func (r Role) dtype() (_ DType, known bool) {
	switch r {
	case RoleResidual, RoleGain, RoleBias, RoleQueries, RoleKeys, RoleValues, RoleKeyScales, RoleRopeKeys, RoleSinks, RoleState, RoleGate, RoleDecay, RoleTaps:
		return 0, true
	case RoleIndex, RoleTokens, RolePositions, RoleSlots, RoleRowStarts, RoleLengths, RolePageStarts, RolePageTable,
		RoleStateSlots, RolePicks, RoleCounts, RoleExpertTable, RoleDraws, RoleChosen, RoleRouted, RoleOwn, RoleTopK, RoleStarts, RoleIDs:
		return I32, true
	case RoleLogits, RoleScores, RoleLogProbs, RoleShares, RoleFreqs, RoleAngles, RoleTemperature, RoleTopP, RoleMinP, RoleDraw, RoleFactor, RoleShift:
		return F32, true
	}
	return 0, false
}

// Cache reports whether operands of this role are [pages, page_size, heads, dim].
func (r Role) Cache() bool {
	return r == RoleKeys || r == RoleValues || r == RoleKeyScales || r == RoleRopeKeys
}

// Has reports whether an operand of d has that role.
func (d *Def) Has(role Role) bool {
	for _, o := range d.Operands() {
		if o.Role == role {
			return true
		}
	}
	return false
}

// Operand returns the op's first of that role, which is absent if it has none.
func (op Op) Operand(role Role) Tensor {
	for o, x := range op.Operands() {
		if o.Role == role {
			return x
		}
	}
	return Tensor{}
}
