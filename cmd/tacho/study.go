package main

import "tacho/engine/runner"

// addPart adds the flags that run a part of a model, for the commands whose output says that they did.
func (f *engineFlags) addPart() {
	f.flags.Var(atLeast(&f.keepLayers, 1), "keep-layers", "run only so many layers, or one of each kind if that is more")
	f.flags.BoolVar(&f.oneRank, "one-rank", false, "run only the first rank's share of --tp-size, on one device and with no collectives")
	last(f.flags, "keep-layers", "one-rank")
}

// addDrafts honours a flag that other commands ignore.
func (f *engineFlags) addDrafts() {
	const name = "speculative-num-draft-tokens"
	flag := f.flags.Lookup(name)
	flag.Value, flag.Hidden, flag.Usage = upTo(&f.options.DraftTokens, runner.MaxDraftTokens), false, "tokens of each sequence in a decode step, as when drafts are verified"
	delete(f.foreign, name)
	last(f.flags, name)
}

// settlePart leaves one rank, if only one is to run.
func (f *engineFlags) settlePart() error {
	switch r := &f.ranks; {
	case !f.oneRank || f.options.OneOf > 0:
	case r.Ranks == 1:
		return usagef("--one-rank runs one share of a model; say of how many with --tp-size")
	case r.Nodes > 1:
		return usagef("--one-rank runs on one host; drop it, or --nnodes")
	default:
		f.options.OneOf, r.Ranks = r.Ranks, 1
	}
	return nil
}

// partial reports whether what runs is not the whole model.
func (m opened) partial() bool { return m.Config.Kept() != nil || m.options.OneOf > 1 }
