// Package parquet reads columns of text or bytes from a Parquet file, as
// pyarrow and the hub write them.
//
// It takes the metadata and codecs from parquet-go but not the reader, which
// would add megabytes to the binary. Lists, numbers, the delta encodings and
// compression other than Snappy are refused by name.
package parquet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	magic       = "PAR1"
	maxFileSize = 2 << 30
)

var errDamaged = errors.New("the file is damaged or cut short")

// ReadColumns returns the values of the named columns, row by row, with nil for
// null. A field of a struct is named as in "image.bytes".
func ReadColumns(path string, names ...string) ([][][]byte, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d GiB", path, maxFileSize>>30)
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	meta, err := readFooter(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	columns := make([][][]byte, len(names))
	for i, name := range names {
		if columns[i], err = readColumn(file, meta, name); err != nil {
			return nil, fmt.Errorf("%s, column %s: %w", path, name, err)
		}
	}
	return columns, nil
}

func readFooter(file []byte) (*format.FileMetaData, error) {
	rest, ok := bytes.CutPrefix(file, []byte(magic))
	if !ok {
		return nil, fmt.Errorf("it is no Parquet file, but starts with %.24q", file)
	}
	rest, ok = bytes.CutSuffix(rest, []byte(magic))
	end := len(rest) - 4
	if !ok || end < 0 {
		return nil, errDamaged
	}
	size, meta := int(binary.LittleEndian.Uint32(rest[end:])), new(format.FileMetaData)
	if size > end || thrift.Unmarshal(new(thrift.CompactProtocol), rest[end-size:end], meta) != nil || len(meta.Schema) == 0 {
		return nil, errDamaged
	}
	return meta, nil
}

func readColumn(file []byte, meta *format.FileMetaData, name string) (values [][]byte, err error) {
	depth, err := optionalDepth(meta.Schema, name)
	if err != nil {
		return nil, err
	}
	for _, group := range meta.RowGroups {
		for _, column := range group.Columns {
			if m := &column.MetaData; strings.Join(m.PathInSchema, ".") == name {
				c := chunk{codec: m.Codec, depth: depth}
				if err := c.read(file, m); err != nil {
					return nil, err
				}
				values = append(values, c.values...)
			}
		}
	}
	if int64(len(values)) != meta.NumRows {
		return nil, errDamaged
	}
	return values, nil
}

// optionalDepth counts the levels on the way to a column that may be null.
// The schema is a tree in depth-first order.
func optionalDepth(schema []format.SchemaElement, name string) (depth int, err error) {
	for part := range strings.SplitSeq(name, ".") {
		children := schema[0].NumChildren.V
		for schema = schema[1:]; children > 0 && len(schema) > 0 && schema[0].Name != part; children-- {
			schema = skipTree(schema)
		}
		switch {
		case children <= 0 || len(schema) == 0:
			return 0, errors.New("there is no such column")
		case schema[0].RepetitionType.V == format.Repeated:
			return 0, errors.New("it is a list")
		case schema[0].RepetitionType.V == format.Optional:
			depth++
		}
	}
	if kind, ok := schema[0].Type.Get(); !ok || kind != format.ByteArray {
		return 0, errors.New("it holds neither text nor bytes")
	}
	return depth, nil
}

func skipTree(schema []format.SchemaElement) []format.SchemaElement {
	for left := 1; left > 0 && len(schema) > 0; schema = schema[1:] {
		left += int(schema[0].NumChildren.V) - 1
	}
	return schema
}
