package checkpoint

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"tacho/engine/model"
	"tacho/kernels"
)

// ids claims a table of experts. Kernels take its values on trust, so each is checked.
func (u unread) ids(name string, want model.Tensor) (kernels.Block, error) {
	_, t, err := u.take([]string{"I64", "I32"}, name)
	if err != nil {
		return kernels.Block{}, err
	}
	if !slices.Equal(t.Shape, want.Shape()) {
		return kernels.Block{}, wrongShape(name, t.Shape, want.Shape())
	}
	ids, size := make([]float64, want.Rows), len(t.Data)/want.Rows
	for i := range ids {
		var word [8]byte
		copy(word[:], t.Data[i*size:][:size])
		ids[i] = float64(binary.LittleEndian.Uint64(word[:]))
		if ids[i] >= float64(want.IDs) || slices.Contains(ids[i-i%want.Width:i], ids[i]) {
			return kernels.Block{}, fmt.Errorf("has the tensor %s, whose row %d must name %d different experts of the %d, and does not", name, i/want.Width, want.Width, want.IDs)
		}
	}
	return vectorOf(kernels.I32, ids), nil
}

// dummyIDs deals each row the next experts of a shuffled deck.
func dummyIDs(t model.Tensor, seed uint64) kernels.Block {
	rng, ids := rand.New(rand.NewPCG(seed, 0)), make([]float64, 0, t.Rows)
	var deck []int
	for len(ids) < t.Rows {
		if len(deck) < t.Width {
			deck = rng.Perm(t.IDs)
		}
		for _, id := range deck[:t.Width] {
			ids = append(ids, float64(id))
		}
		deck = deck[t.Width:]
	}
	return vectorOf(kernels.I32, ids)
}

func vectorOf[F float32 | float64](t kernels.DType, values []F) kernels.Block {
	data := make([]byte, len(values)*t.Size())
	kernels.Encode(data, t, values)
	return kernels.Block{Rows: len(values), Data: data, Type: t}
}
