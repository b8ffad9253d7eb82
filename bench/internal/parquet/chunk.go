package parquet

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/parquet-go/parquet-go/compress/snappy"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// A chunk is one column of one group of rows: a dictionary or none, then pages of values.
type chunk struct {
	codec              format.CompressionCodec
	depth              int // the definition level of a value that is not null
	dictionary, values [][]byte
}

func (c *chunk) read(file []byte, m *format.ColumnMetaData) error {
	if c.codec != format.Uncompressed && c.codec != format.Snappy {
		return fmt.Errorf("it is compressed with %v, and only SNAPPY is supported", c.codec)
	}
	start := m.DataPageOffset
	if m.DictionaryPageOffset > 0 {
		start = m.DictionaryPageOffset
	}
	if start < 0 || start > int64(len(file)) {
		return errDamaged
	}
	for rest := file[start:]; int64(len(c.values)) < m.NumValues; {
		var h format.PageHeader
		r := new(thrift.CompactProtocol).NewReaderFromBytes(rest)
		if thrift.NewDecoder(r).Decode(&h) != nil {
			return errDamaged
		}
		page, after, ok := cut(rest[r.BytesRead():], int(h.CompressedPageSize))
		if !ok {
			return errDamaged
		}
		if err := c.addPage(&h, page); err != nil {
			return err
		}
		rest = after
	}
	return nil
}

func (c *chunk) addPage(h *format.PageHeader, page []byte) (err error) {
	var levels []byte
	var ok bool
	if v2, isV2 := h.DataPageHeaderV2.Get(); isV2 {
		// Here the levels come before the compressed part.
		if levels, page, ok = cut(page, int(v2.DefinitionLevelsByteLength)); !ok {
			return errDamaged
		}
		if compressed, given := v2.IsCompressed.Get(); compressed || !given {
			if page, err = c.decompress(page); err != nil {
				return err
			}
		}
		return c.addValues(int(v2.NumValues), levels, v2.Encoding, page)
	}

	if page, err = c.decompress(page); err != nil {
		return err
	}
	v1, isV1 := h.DataPageHeader.Get()
	if !isV1 {
		c.dictionary = splitPlain(page)
		return nil
	}
	if c.depth > 0 {
		if levels, page, ok = cutPrefixed(page); !ok {
			return errDamaged
		}
	}
	return c.addValues(int(v1.NumValues), levels, v1.Encoding, page)
}

func (c *chunk) decompress(page []byte) ([]byte, error) {
	if c.codec == format.Uncompressed || len(page) == 0 {
		return page, nil
	}
	page, err := new(snappy.Codec).Decode(nil, page)
	if err != nil {
		return nil, errDamaged
	}
	return page, nil
}

// addValues adds n rows. The data holds only those that the levels do not make null.
func (c *chunk) addValues(n int, packedLevels []byte, encoding format.Encoding, data []byte) error {
	values, err := c.decode(encoding, data)
	if err != nil {
		return err
	}
	levels, err := (&rle.Encoding{BitWidth: bits.Len(uint(c.depth))}).DecodeLevels(nil, packedLevels)
	if err != nil || c.depth > 0 && len(levels) < n {
		return errDamaged
	}
	for i := range n {
		switch {
		case c.depth > 0 && int(levels[i]) < c.depth:
			c.values = append(c.values, nil)
		case len(values) == 0:
			return errDamaged
		default:
			c.values, values = append(c.values, values[0]), values[1:]
		}
	}
	return nil
}

func (c *chunk) decode(encoding format.Encoding, data []byte) (values [][]byte, _ error) {
	if encoding == format.Plain {
		return splitPlain(data), nil
	}
	if encoding != format.RLEDictionary && encoding != format.PlainDictionary { //nolint:staticcheck // older files have it
		return nil, fmt.Errorf("the encoding %v is not supported", encoding)
	}
	indices, err := new(rle.DictionaryEncoding).DecodeInt32(nil, data)
	if err != nil {
		return nil, errDamaged
	}
	for _, i := range indices {
		if i < 0 || int(i) >= len(c.dictionary) {
			break // padding, or else the values run out
		}
		values = append(values, c.dictionary[i])
	}
	return values, nil
}

func splitPlain(data []byte) (values [][]byte) {
	for {
		value, rest, ok := cutPrefixed(data)
		if !ok {
			return values
		}
		values, data = append(values, value), rest
	}
}

// cutPrefixed cuts off as many bytes as the first four say.
func cutPrefixed(data []byte) (head, rest []byte, ok bool) {
	if len(data) < 4 {
		return nil, nil, false
	}
	return cut(data[4:], int(binary.LittleEndian.Uint32(data)))
}

func cut(data []byte, n int) (head, rest []byte, ok bool) {
	if n < 0 || n > len(data) {
		return nil, nil, false
	}
	return data[:n], data[n:], true
}
