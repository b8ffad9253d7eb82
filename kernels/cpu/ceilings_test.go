package cpu

import (
	"encoding/binary"
	"slices"
	"testing"

	"tacho/kernels"
)

func TestTheReadCeilingAddsOnlyTheMemoryThatTheWeightsLack(t *testing.T) {
	dev, err := Open(Options{Threads: 1, NoSelfCheck: true})
	if err != nil {
		t.Fatal(err)
	}
	defer dev.Close()
	d := dev.(*device)
	w, err := d.LoadWeight(kernels.F32, kernels.WeightSource{{Rows: 7 * blockBytes / 2048, Cols: 256, Std: 1}})
	if err != nil {
		t.Fatal(err)
	}
	weights := d.WeightBlocks(blockBytes)
	if at := w.Data.Addr; !slices.Equal(weights, []uint64{at, at + uint64(blockBytes), at + uint64(2*blockBytes)}) {
		t.Fatalf("three and a half blocks at %#x are listed as %#x", at, weights)
	}

	for n, added := range map[int]int{2: 0, 3: 0, 5: 2} {
		list, err := d.listBlocks(n, weights)
		if err != nil || list.Bytes()/blockBytes != added {
			t.Fatalf("a list of %d takes %d bytes (%v), want %d blocks", n, list.Bytes(), err, added)
		}
		listed := make([]uint64, n)
		if _, err := binary.Decode(d.From(list.Addr), binary.NativeEndian, listed); err != nil {
			t.Fatal(err)
		}
		slices.Sort(listed)
		for i, at := range listed {
			if i > 0 && at-listed[i-1] < uint64(blockBytes) {
				t.Errorf("blocks overlap in %#x", listed)
			}
			for page := range slices.Chunk(d.From(at)[:blockBytes], 4096) {
				if slices.Max(page) == 0 {
					t.Fatalf("block %d of %d has a page that was never written", i, n)
				}
			}
		}
	}

	if err := d.Free(w.Data); err != nil || len(d.WeightBlocks(blockBytes)) > 0 {
		t.Errorf("freed weights are still listed (%v)", err)
	}
}
