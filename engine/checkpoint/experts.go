package checkpoint

import (
	"fmt"
	"maps"
	"regexp"
	"strings"

	"tacho/engine/checkpoint/safetensors"
	"tacho/engine/model"
)

var fusedExperts = regexp.MustCompile(`^(.*\.experts)\.(gate_up|down)_proj(|_scale_inv|_blocks|_scales)$`)

// splitExperts gives each expert tensors of its own, where one holds all the experts of a projection.
// Gate and up are parted too, unless their rows take turns.
func splitExperts(c model.Config, stored map[string]safetensors.Tensor) {
	for name, t := range maps.Clone(stored) {
		m := fusedExperts.FindStringSubmatch(name)
		if m == nil {
			continue
		}
		parts := strings.Split(m[2], "_")
		if e := c.Experts; e != nil && e.Clamp != nil && e.Clamp.Interleaved {
			parts = []string{m[2]}
		}
		if len(t.Shape) == 4 && m[3] == "_blocks" { // of 32 weights in 16 bytes
			t.Shape = []int{t.Shape[0], t.Shape[1], t.Shape[2] * t.Shape[3]}
		}
		if len(t.Shape) != 3 || t.Shape[0] > model.MaxExperts || t.Shape[1]%len(parts) != 0 {
			continue // and is reported as missing
		}
		delete(stored, name)
		n, suffix := t.Shape[0]*len(parts), map[string]string{"_scale_inv": "_scale_inv", "_scales": "_scale"}[m[3]]
		size := len(t.Data) / max(n, 1)
		for i := range n {
			stored[fmt.Sprintf("%s.%d.%s_proj.weight%s", m[1], i/len(parts), parts[i%len(parts)], suffix)] = safetensors.Tensor{
				DType: t.DType, Shape: []int{t.Shape[1] / len(parts), t.Shape[2]}, Data: t.Data[i*size:][:size],
			}
		}
	}
}

// published returns the tensors that are meant to run, under the names that the model was published with. transformers can also save them under others.
func published(c model.Config, stored map[string]safetensors.Tensor) unread {
	splitExperts(c, stored)
	named := unread{}
	for name, t := range stored {
		if name = c.PublishedName(name); !c.LeftOnDisk(name) {
			named[name] = t
		}
	}
	return named
}
