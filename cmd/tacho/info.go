package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"tacho/bench/results"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/model"
)

func infoCommand() *cobra.Command {
	var f *engineFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Show the build and devices, and a model's settings and sizes",
		Example: "  tacho info --model-path meta-llama/Llama-3.2-1B",
		RunE: func(cmd *cobra.Command, _ []string) error {
			facts, err := gatherFacts(cmd.Context(), f)
			if err != nil {
				return err
			}
			if asJSON {
				return facts.printJSON()
			}
			facts.print()
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	f = addEngineFlags(cmd.Flags())
	f.addPart()
	f.ranks.shapesOnly = true
	return cmd
}

type fact struct {
	key   string
	value any
}

type facts []fact

// byteCount is a number in JSON, and is shown with its unit.
type byteCount int64

func (n byteCount) String() string { return humanize.IBytes(uint64(n)) }

func gatherFacts(ctx context.Context, f *engineFlags) (facts, error) {
	if err := f.settlePart(); err != nil {
		return nil, err
	}
	dev, err := f.openDevice(ctx)
	if err != nil {
		return nil, err
	}
	defer dev.Close()
	info := dev.Info()
	info.Ranks = f.ranks.Ranks
	devices := []string{"cpu", "ref"}
	if info.Name == "cuda" {
		devices = append(devices, "cuda")
	}
	all := facts{
		{"build", results.ThisBuild()}, {"devices", devices}, {"device", info.Name},
		{"device_name", info.Hardware}, {"threads", info.Threads}, {"available_memory", byteCount(info.Memory)},
	}
	if ranks := max(info.Ranks, f.options.OneOf); ranks > 1 {
		all = append(all, fact{"tp_size", ranks}, fact{"ep_size", f.options.ExpertRanks})
	}
	if f.whyNoGPU != nil {
		all = append(all, fact{"cuda", f.whyNoGPU.Error()})
	}
	f.ignore("info runs no kernel", "kernel", "kernel-file", "expert-routing")
	if f.model == "" {
		return append(all, fact{"built_in_shapes", checkpoint.BuiltInIDs()}), f.settle()
	}

	f.loadFormat = "dummy" // only the shapes are needed
	m, err := f.openModel(ctx)
	if err != nil {
		return nil, err
	}
	b, err := engine.Plan(m.Config, info, f.options)
	if err != nil {
		return nil, err
	}
	if b.Ranks > 1 || b.OneOf > 1 {
		f.log.infof("threads, available_memory, weight_bytes and kv_bytes_per_token are those of one rank")
	}
	for _, caveat := range b.Caveats {
		f.log.warnf("%s", caveat)
	}
	c := m.Config
	var ropeType, ropeTheta, localTheta, window, quantization any
	if name := b.Quantization(); name != "" {
		quantization = name
	}
	if c.Rope != nil {
		ropeType, ropeTheta = c.Rope.Type, c.Rope.Theta
	}
	if c.LocalRope != nil {
		localTheta = c.LocalRope.Theta
	}
	windowed := 0
	for _, layer := range c.Layers {
		if layer.Window > 0 {
			window, windowed = layer.Window, windowed+1
		}
	}
	var experts facts
	if e := c.Experts; e != nil {
		sparse := slices.DeleteFunc(slices.Clone(c.Layers), func(l model.Layer) bool { return !l.Experts })
		experts = facts{
			{"num_experts", e.Count}, {"num_experts_per_tok", e.Top}, {"moe_intermediate_size", e.FFNDim},
			{"norm_topk_prob", e.Normalize}, {"expert_layers", len(sparse)},
		}
	}
	var rare facts
	if b.BytesPerSequence > 0 {
		rare = facts{{"bytes_per_sequence", byteCount(b.BytesPerSequence)}, {"max_running_requests", b.Slots}}
	}
	if kept := c.Kept(); kept != nil {
		rare = append(rare, fact{"kept_layers", kept})
		f.log.infof("all that follows from the number of layers is of the %d that are kept, of %d", len(kept), c.AllLayers)
	}
	return slices.Concat(all, facts{
		{"model", f.model}, {"model_config", m.Origin}, {"model_type", c.Architecture},
		{"num_hidden_layers", len(c.Layers)}, {"hidden_size", c.Dim}, {"intermediate_size", c.FFNDim},
		{"num_attention_heads", c.Heads}, {"num_key_value_heads", c.KVHeads}, {"head_dim", c.HeadDim},
		{"vocab_size", c.Vocab}, {"context_length", b.Context}, {"activation", c.Activation.String()}, {"norm_eps", c.NormEps},
		{"tie_word_embeddings", c.Tied}, {"qkv_bias", c.QKVBias}, {"qk_norm", c.QKNorm},
		{"sliding_window", window}, {"sliding_window_layers", windowed}, {"rope_type", ropeType}, {"rope_theta", ropeTheta},
		{"rope_local_base_freq", localTheta},
		{"dtype", b.DType.String()}, {"quantization", quantization}, {"kv_cache_dtype", b.KVDType.String()}, {"parameters", b.Parameters},
		{"weight_bytes", byteCount(b.WeightBytes)}, {"kv_bytes_per_token", byteCount(b.KVBytesPerToken)},
		{"fits", b.MaxTokens > 0}, {"max_total_num_tokens", b.MaxTokens},
	}, experts, rare), nil
}

func (all facts) print() {
	const indent = "\n                       "
	for _, f := range all {
		value := f.value
		if list, ok := value.([]string); ok {
			value = strings.Join(list, indent)
		}
		fmt.Fprintf(&stdout, "%-*s%v\n", len(indent)-1, f.key, cmp.Or(value, "none"))
	}
}

func (all facts) printJSON() error {
	object := map[string]any{}
	for _, f := range all {
		object[f.key] = f.value
	}
	return json.NewEncoder(&stdout).Encode(object)
}
