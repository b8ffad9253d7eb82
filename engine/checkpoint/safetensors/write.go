package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"slices"
)

// Write writes a whole file.
func Write(w io.Writer, tensors map[string]Tensor, metadata map[string]string) error {
	// Wider types go first, so that every tensor is aligned.
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		return cmp.Or(cmp.Compare(elementBytes[tensors[b].DType], elementBytes[tensors[a].DType]), cmp.Compare(a, b))
	})
	entries := map[string]any{}
	if metadata != nil {
		entries[metadataKey] = metadata
	}
	var end uint64
	for _, name := range names {
		t := tensors[name]
		entries[name] = entry{t.DType, append([]int{}, t.Shape...), [2]uint64{end, end + uint64(len(t.Data))}}
		end += uint64(len(t.Data))
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, bytes.Repeat([]byte{' '}, -len(header)&7)...)
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := w.Write(tensors[name].Data); err != nil {
			return err
		}
	}
	return nil
}
