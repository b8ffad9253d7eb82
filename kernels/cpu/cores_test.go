package cpu

import (
	"fmt"
	"testing"
)

func TestRanksGetRunsOfCores(t *testing.T) {
	for ranks, want := range map[int]string{2: "[[2] [5 7]]", 3: "[[2] [5] [7]]", 4: "[[2] [2] [5] [7]]"} {
		var got [][]int
		for rank := range ranks {
			got = append(got, coresOf(rank, ranks, []int{2, 5, 7}))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%d ranks get %v, want %s", ranks, got, want)
		}
	}
}
