package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"testing"
)

// Whatever is accepted lies inside the file, and survives being written and read again.
func FuzzParse(f *testing.F) {
	f.Add(`{"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},"__metadata__":{"format":"pt"}}`, 0, []byte("12345678"))
	f.Add(`{"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},"b":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}} `, 0, []byte("1"))
	f.Add(`{}`, 9, []byte{})
	f.Fuzz(func(t *testing.T, header string, excess int, data []byte) {
		first := File{Tensors: map[string]Tensor{}}
		file := fmt.Appendf(binary.LittleEndian.AppendUint64(nil, uint64(len(header)+excess)), "%s%s", header, data)
		if first.parse(file) != nil {
			return
		}
		var written bytes.Buffer
		if err := Write(&written, first.Tensors, first.Metadata); err != nil {
			t.Fatal(err)
		}
		second := File{Tensors: map[string]Tensor{}}
		if err := second.parse(written.Bytes()); err != nil {
			t.Fatalf("what was written %v", err)
		}
		total := 0
		for name, want := range first.Tensors {
			want.Shape = append([]int{}, want.Shape...)
			if got := second.Tensors[name]; !reflect.DeepEqual(got, want) {
				t.Errorf("%q came back as %v, from %v", name, got, want)
			}
			total += len(want.Data)
		}
		if total > len(file) {
			t.Errorf("a file of %d bytes has %d in tensors", len(file), total)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		tensors := map[string]Tensor{}
		for i := range n {
			tensors[fmt.Sprintf("model.layers.%d.mlp.down_proj.weight", i)] = Tensor{"F16", []int{1, 1}, []byte("12")}
		}
		var file bytes.Buffer
		if err := Write(&file, tensors, nil); err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprint("tensors=", n), func(b *testing.B) {
			for b.Loop() {
				if err := (&File{Tensors: map[string]Tensor{}}).parse(file.Bytes()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
