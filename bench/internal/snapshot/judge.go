package snapshot

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/internal/stats"
	"tacho/kernels"
	"tacho/kernels/optest"
)

// A Verdict describes the worst row of an op's outputs.
type Verdict struct {
	Row   int     // of the op; -1 if the fault is in none
	Error float64 // ‖got − want‖ / ‖want‖
	Fault string  // empty if the op is right

	// Judged counts the rows that were compared, and Excused those that the
	// reference too leaves with a NaN or an infinity.
	Judged, Excused int
}

// sumNoise stands in for the roundoff of float32, whose long sums round many times.
const sumNoise = 5e-5

// noise returns the roundoff of the op's activations, as the ops that ran take them.
func (s *Snapshot) noise(ran []kernels.Op) float64 {
	noise := max(sumNoise, optest.Roundoff(optest.Narrowing(ran)))
	for _, o := range s.operands {
		if o.Present() && o.role.Dims[0] == "rows" {
			noise = max(noise, optest.Roundoff(o.Type))
		}
	}
	return noise
}

// Judge compares the outputs of the ops that ran with the reference's, row by row. A row is allowed
// one rounding to its type and two of the activations, and twice what a
// rounding of the inputs moves it by, which is much where terms cancel.
func (s *Snapshot) Judge(got [][]byte, ran ...kernels.Op) (v Verdict, err error) {
	noise := s.noise(ran)
	var rounds kernels.DType
	if slices.ContainsFunc(ran, func(op kernels.Op) bool { return op.Rounds == kernels.E4M3 }) {
		rounds = kernels.E4M3
	}
	if s.want == nil || s.rounds != rounds {
		s.rounds, s.nudge = rounds, 0
		if s.want, err = s.reference(0); err != nil {
			return v, err
		}
	}
	for i, o := range s.operands[:len(got)] {
		if !o.Present() {
			continue
		}
		rows, n := s.rowsOf(o)
		at := func(t kernels.DType, data []byte, j int) []byte { return data[j*n*t.Size():][:n*t.Size()] }
		values := func(t kernels.DType, data []byte, j int) []float64 { return decode(t, at(t, data, j)) }
		for j, row := range rows {
			if row < 0 {
				if v.Fault == "" && !bytes.Equal(at(o.Type, got[i], j), at(o.Type, o.data, j)) {
					v.Row, v.Error, v.Fault = -1, math.Inf(1), fmt.Sprintf("it changed slot %d of %s, which no row names", j, o.role.Name)
				}
				continue
			}
			have, want := values(o.Type, got[i], j), values(o.exact(), s.want[i], j)
			nearest := decode(o.Type, encode(o.Type, want))
			if !stats.Finite(nearest...) {
				v.Excused++
				continue
			}
			v.Judged++
			e, limit := rowError(have, want), 2*noise
			switch o.Type.Size() {
			case 2:
				limit += optest.Roundoff(o.Type)
			case 1: // it saturates, and noise may tip a tie either way
				limit = rowError(nearest, want) + 4*noise
			}
			if o.Type == kernels.I32 {
				limit = 0
			} else if e > limit {
				if s.nudge != noise {
					s.nudge = noise
					if s.moved, err = s.reference(noise); err != nil {
						return v, err
					}
				}
				if moved := values(o.exact(), s.moved[i], j); stats.Finite(moved...) {
					limit += 2 * rowError(moved, want)
				}
			}
			if bad, had := e > limit, v.Fault != ""; bad && !had || bad == had && e > v.Error {
				if v.Row, v.Error = row, e; bad {
					v.Fault = fmt.Sprintf("row %d of %s %s", row, o.role.Name, describe(have, want, e, limit))
				}
			}
		}
	}
	return v, nil
}

// rowsOf cuts an output into pieces of n elements, and returns the row of the op that writes each, or -1.
func (s *Snapshot) rowsOf(o operand) (rows []int, n int) {
	if isCache(o.role) {
		rows = slices.Repeat([]int{-1}, o.Shape[0]*o.Shape[1])
		for row, slot := range s.Ints("slots") {
			rows[slot] = row
		}
	} else {
		for row := range o.Shape[0] {
			rows = append(rows, row)
		}
	}
	return rows, o.Len() / len(rows)
}

// rowError counts a row of less than 2^-14 an element as that large, since float16 loses digits there.
func rowError(got, want []float64) float64 {
	if !stats.Finite(got...) {
		return math.Inf(1)
	}
	return floats.Distance(got, want, 2) / max(floats.Norm(want, 2), 0x1p-14*math.Sqrt(float64(len(want))))
}

func describe(got, want []float64, e, limit float64) string {
	worst := 0
	for i := range got {
		if !stats.Finite(got[i]) {
			return fmt.Sprintf("has %g at element %d, which should be %.6g", got[i], i, want[i])
		}
		if math.Abs(got[i]-want[i]) > math.Abs(got[worst]-want[worst]) {
			worst = i
		}
	}
	return fmt.Sprintf("has an error of %.3g, past the limit of %.3g; element %d is %.6g, but should be %.6g", e, limit, worst, got[worst], want[worst])
}

// exact returns the widest type that o may have.
func (o operand) exact() kernels.DType {
	if o.role.Type != 0 {
		return o.Type
	}
	return kernels.F64
}

// reference returns the op's exact outputs, once each activation and vector is nudged up or down by that share.
func (s *Snapshot) reference(nudge float64) ([][]byte, error) {
	const shift = 40 // an address is the index of a block of memory, then an offset
	rng := rand.New(rand.NewPCG(0, 0))
	memory := make([][]byte, len(s.operands)+1)
	b := kernels.NewBuilder(uint64(len(s.operands))<<shift, kernels.F64)
	op, err := s.record(b, func(i int, o operand) kernels.Tensor {
		x := dense(o.Tensor, uint64(i)<<shift)
		x.Type, memory[i] = o.held(), o.data
		switch {
		case o.output:
			x.Type = o.exact()
			memory[i] = make([]byte, x.Bytes())
		case o.Type == kernels.I8: // whose products quantise their inputs too
			values := make([]float32, x.Len())
			kernels.Decode(values, o.held(), o.data)
			x.Type, memory[i] = o.Type, make([]byte, kernels.MatrixBytes(o.Type, x.Shape[0], x.Shape[1]))
			kernels.EncodeRows(memory[i], x, 0, values)
		case nudge > 0 && o.role.Type == 0 && !o.role.Weight && !o.role.Indexed:
			values := decode(o.Type, o.data)
			for j := range values {
				values[j] *= 1 + nudge*float64(2*rng.IntN(2)-1)
			}
			x.Type, memory[i] = kernels.F64, encode(kernels.F64, values)
		}
		return x
	})
	if err != nil {
		return nil, err
	}
	memory[len(s.operands)] = make([]byte, b.WorkspaceBytes())
	op.Rounds = s.rounds
	op.Reference(func(addr uint64) []byte { return memory[addr>>shift][addr&(1<<shift-1):] }, runtime.GOMAXPROCS(0))
	return memory[:len(op.Out)], nil
}
