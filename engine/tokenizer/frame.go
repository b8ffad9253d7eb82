package tokenizer

// A frame is what a post-processor does to one text: it puts special tokens
// before and after it.
type frame struct{ before, after []int32 }

func newFrame(root *stage) (frame, error) {
	var template *stage
	for _, s := range root.flatten() {
		switch {
		case s.Type == "ByteLevel": // changes only offsets
		case s.Type == "TemplateProcessing" && template == nil:
			template = s
		default:
			return frame{}, unsupported("post-processor", s.Type, "ByteLevel or a single TemplateProcessing")
		}
	}
	if template == nil {
		return frame{}, nil
	}

	var f frame
	side, texts := &f.before, 0
	for _, item := range template.Single {
		switch {
		case item.Sequence != nil && item.Sequence.ID == "A":
			side = &f.after
			texts++
		case item.SpecialToken != nil:
			token, ok := template.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return frame{}, damaged("the post-processor does not define its token %q", item.SpecialToken.ID)
			}
			if *side = append(*side, token.IDs...); len(*side) > maxFrameTokens {
				return frame{}, pastLimit("the number of tokens that the post-processor adds", maxFrameTokens)
			}
		default:
			return frame{}, damaged("the post-processor's template holds something other than $A and special tokens")
		}
	}
	if texts != 1 {
		return frame{}, unsupported("post-processor", template.Type, "$A exactly once in its template")
	}
	return f, nil
}
