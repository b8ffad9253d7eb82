package engine

import (
	"slices"

	"tacho/kernels"
)

// countExperts returns how many rows each expert had in the step that just ran,
// for each layer that has experts, and tells the ops how many they touched.
// It returns nothing if the next step has begun, or the device cannot be read.
func (e *Engine) countExperts(dev kernels.Device, spans []kernels.Span) (loads [][]int) {
	if e.Config.Experts == nil || e.running.program != nil {
		return nil
	}
	var counted kernels.Tensor
	var err error
	touched := 0
	for i := range spans {
		experts, chosen := spans[i].Op.Experts()
		if experts > 0 && chosen != counted {
			load := make([]int, experts)
			for _, expert := range read[float32](dev, chosen, &err) {
				if err != nil || expert < 0 || int(expert) >= experts { // as a user's kernel may leave it
					return nil
				}
				load[int(expert)]++
			}
			loads, counted = append(loads, load), chosen
			touched = len(slices.DeleteFunc(slices.Clone(load), func(rows int) bool { return rows == 0 }))
		}
		if experts > 0 {
			spans[i].Op.Touched = touched
		}
	}
	return loads
}

// routingDraw returns the number that picks the experts of a position under a
// random routing. Like a router it sees only the tokens up to there, so neither
// batching nor a reused prefix changes it. It sees more than the last of them,
// since sequences of dummy weights may all end up repeating one token.
func routingDraw(tokens []int32, position int) int {
	draw := uint32(position)
	for _, at := range [...]int{0, min(1, position), position / 2, position} {
		draw = draw*0x9e3779b1 + uint32(tokens[at])
	}
	return int(draw)
}
