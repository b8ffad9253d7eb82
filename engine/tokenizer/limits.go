package tokenizer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// These keep the cost of encoding and decoding in proportion to the text.
const (
	maxStages      = 64
	maxGrowth      = 4096 // as stage.growth reckons it, for which Llama 2 has 12
	maxFrameTokens = 1024

	maxAddedLength = 1024 // each position of a text may be compared with this many bytes
	maxAddedBytes  = 16 << 20
)

func pastLimit(what string, limit int) error {
	return fmt.Errorf("%s is past the limit of %d", what, limit)
}

func (s *spec) checkLimits() error {
	for _, stages := range [][]*stage{slices.Concat(s.Normalizer.flatten(), s.PreTokenizer.flatten()), s.Decoder.flatten()} {
		if len(stages) > maxStages {
			return pastLimit("the number of stages", maxStages)
		}
		growth := 1
		for _, stage := range stages {
			if growth *= stage.growth(); growth > maxGrowth {
				return pastLimit("the factor by which the stages can lengthen a text", maxGrowth)
			}
		}
	}
	total := 0
	for _, token := range s.AddedTokens {
		if len(token.Content) > maxAddedLength {
			return pastLimit("an added token's length in bytes", maxAddedLength)
		}
		if total += len(token.Content); total > maxAddedBytes {
			return pastLimit("the length in bytes of all added tokens", maxAddedBytes)
		}
	}
	return nil
}

// growth returns about the most bytes that s makes of one.
func (s *stage) growth() int {
	switch s.Type {
	case "NFKC", "NFKD":
		return 11 // U+FDFA
	case "ByteLevel", "Metaspace":
		return 4
	case "Prepend":
		return 1 + len(s.Prepend)
	case "Replace":
		if literal := s.Pattern.String; literal != nil && *literal != "" {
			return max((len(s.Content)+len(*literal)-1)/len(*literal), 1)
		}
		return 1 + len(s.Content)
	}
	return 1
}

var repeatedGroup = regexp.MustCompile(`\)[*+{]`)

// backtracksEndlessly tries re on runs of one character, each of which takes a
// sound pattern microseconds. Encoding has no way to fail, so it cannot wait to find out.
func backtracksEndlessly(re *regexp2.Regexp, expr string) bool {
	if !repeatedGroup.MatchString(expr) {
		return false
	}
	re.MatchTimeout = 2 * time.Second
	defer func() { re.MatchTimeout = regexp2.DefaultMatchTimeout }()
	for _, r := range slices.Compact(slices.Sorted(slices.Values([]rune(expr + "aA1 \n.\u0301日")))) {
		// With expr at the end, the engine cannot give up for want of a character that it names.
		if _, err := re.MatchString(strings.Repeat(string(r), 64) + "\x00" + expr); err != nil {
			return true
		}
	}
	return false
}
