package trace

import "fmt"

// A Place is a rank's among those that share a model. It gives the names that SGLang's traces have.
type Place struct{ Rank, Ranks, ExpertRanks int }

// OfRank returns one rank's of some steps, each of which is given rank by rank.
func OfRank(steps [][]Step, i int) []Step {
	own := make([]Step, len(steps))
	for at, ranks := range steps {
		own[at] = ranks[i]
	}
	return own
}

// Suffix returns its part of a file's name, such as -TP-3-EP-1.
func (p Place) Suffix() string { return "-" + p.name("TP-%d", "-EP-%d") }

// Label returns its [Capture.Rank], such as TP03-EP01.
func (p Place) Label() string { return p.name("TP%02d", "-EP%02d") }

func (p Place) name(tensors, experts string) string {
	name := fmt.Sprintf(tensors, p.Rank)
	if p.ExpertRanks > 1 {
		name += fmt.Sprintf(experts, p.Rank*p.ExpertRanks/p.Ranks)
	}
	return name
}
