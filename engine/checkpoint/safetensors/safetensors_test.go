package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tacho/engine/checkpoint/safetensors"
)

func open(t *testing.T, data []byte) (*safetensors.File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "x.safetensors")
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	return safetensors.Open(path)
}

func TestAFileReadsBackAndNoPartOfItDoes(t *testing.T) {
	tensors := map[string]safetensors.Tensor{
		"a":      {DType: "BF16", Shape: []int{1, 3}, Data: []byte("123456")},
		"scalar": {DType: "I64", Shape: []int{}, Data: []byte("12345678")},
		"empty":  {DType: "F32", Shape: []int{0, 4}, Data: []byte{}},
		"new":    {DType: "F8_E4M3", Shape: []int{2}, Data: []byte("12")},
	}
	var file bytes.Buffer
	if err := safetensors.Write(&file, tensors, map[string]string{"k": "v"}); err != nil {
		t.Fatal(err)
	}
	f, err := open(t, file.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if diff := cmp.Diff(tensors, f.Tensors); f.Release() != nil || diff != "" || f.Metadata["k"] != "v" {
		t.Errorf("metadata %v, tensors: %s", f.Metadata, diff)
	}
	for n := 1; n < file.Len(); n++ {
		if _, err := open(t, file.Bytes()[:n]); err == nil || !strings.Contains(err.Error(), "is cut off") {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
		if _, err := open(t, slices.Concat(file.Bytes()[:n], file.Bytes())); err == nil {
			t.Errorf("the first %d bytes and then the whole file were read", n)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	withHeader := func(header string) string {
		return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "12345678"
	}
	tensor := func(name, shape, offsets string) string {
		return `"` + name + `": {"dtype": "F32", "shape": ` + shape + `, "data_offsets": ` + offsets + `}`
	}
	for data, want := range map[string]string{
		"": "is empty",
		"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n": "Git LFS pointer",
		"<!DOCTYPE html><html>":                                                                   "not a safetensors file",
		withHeader(`{"a": ` + strings.Repeat("[", 200)):                                           "nests deeper",
		withHeader(`{` + tensor("a", "[2"+strings.Repeat(",1", 64)+"]", "[0, 8]") + `}`):          "65 dimensions",
		withHeader(`{"a": `):                                                                      "damaged header",
		withHeader(`{` + tensor("a", "[3]", "[0, 8]") + `}`):                                      "has 8 bytes",
		withHeader(`{` + tensor("a", "[-2, -1]", "[0, 8]") + `}`):                                 "has 8 bytes",
		withHeader(`{` + tensor("a", "[4611686018427387906]", "[0, 8]") + `}`):                    "has 8 bytes",
		withHeader(`{` + tensor("a", "[1]", "[8, 4]") + `}`):                                      "overlaps",
		withHeader(`{` + tensor("a", "[2]", "[0, 8]") + `,` + tensor("b", "[1]", "[4, 8]") + `}`): "overlaps",
	} {
		if _, err := open(t, []byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func TestAPipeIsRefusedWithoutWaitingForAWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.safetensors")
	if err := syscall.Mkfifo(path, 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := safetensors.Open(path); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}
