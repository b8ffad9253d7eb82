package stats

import (
	"math"
	"math/rand/v2"
	"testing"
)

// The bounds are worked out by hand:
// the log ratios winsorize to -0.01, -0.01, 0, 0.04, 0.04, and t(0.975, 2) is 4.3027.
func TestPairedIgnoresAStall(t *testing.T) {
	var pairs [][2]float64
	for _, r := range []float64{0.04, 3, -0.01, -0.5, 0} {
		pairs = append(pairs, [2]float64{2, 2 * math.Exp(r)})
	}
	change, low, high := Paired(pairs).Interval()
	reach := 4.3027 * math.Sqrt(0.00268/6)
	for _, v := range [][2]float64{{change, 0.01}, {low, 0.01 - reach}, {high, 0.01 + reach}} {
		if math.Abs(math.Log1p(v[0])-v[1]) > 1e-5 {
			t.Errorf("got %v, want the exponential of %v less 1", v[0], v[1])
		}
	}
}

func TestTheIntervalHoldsTheTruth95TimesIn100(t *testing.T) {
	const trials = 2000
	rng := rand.New(rand.NewPCG(1, 1))
	measure := func(n int, a, b float64) Change {
		pairs := make([][2]float64, n)
		for i := range pairs {
			speed := 1 + rng.Float64() // of the machine just then
			for side, seconds := range []float64{a, b} {
				if pairs[i][side] = seconds * speed * math.Exp(0.05*rng.NormFloat64()); rng.IntN(30) == 0 {
					pairs[i][side] *= 3
				}
			}
		}
		return Paired(pairs)
	}
	held := 0
	for range trials {
		if _, low, high := measure(10, 7, 7.14).Plus(measure(70, 1, 1.02).Times(7)).Interval(); low < 0.02 && 0.02 < high {
			held++
		}
	}
	if held < 0.935*trials || held > 0.975*trials {
		t.Errorf("it held the truth %d times in %d", held, trials)
	}
}
