package bench

import (
	"fmt"
	"io"
	"slices"
	"time"

	"tacho/bench/internal/jsonl"
	"tacho/bench/internal/outfile"
	"tacho/bench/internal/stats"
	"tacho/bench/results"
	"tacho/engine"
	"tacho/internal/option"
	"tacho/kernels"
	"tacho/kernels/tuning"
)

// Setup is what a result row says of a run, beyond what the engine knows.
type Setup struct {
	Model      string `json:"model"`
	Config     string `json:"model_config"` // where its settings came from
	Digest     string `json:"model_digest"` // of those settings, wherever they lie
	Overrides  string `json:"model_overrides,omitempty"`
	LoadFormat string `json:"load_format"`
	PromptFile string `json:"prompt_filename,omitempty"`
	Seed       uint64 `json:"random_seed"` // of the random prompts
	// ProfilerAttached says that a tool such as nsys was watching, which slows the host.
	ProfilerAttached bool          `json:"profiler_attached,omitempty"`
	Pinned           bool          `json:"cpu_affinity,omitempty"` // each rank keeps to cores of its own
	Build            results.Build `json:"build"`
}

// A row is one line of a result file. docs/reference/bench.md describes the keys, which
// never change their names. Those up to overall_throughput are SGLang's.
type row struct {
	RunName                string      `json:"run_name"`
	BatchSize              int         `json:"batch_size"`
	InputLen               int         `json:"input_len"`
	OutputLen              int         `json:"output_len"`
	PrefillLatency         jsonl.Float `json:"prefill_latency,omitzero"`
	PrefillThroughput      jsonl.Float `json:"prefill_throughput,omitzero"`
	MedianDecodeLatency    jsonl.Float `json:"median_decode_latency,omitzero"`
	MedianDecodeThroughput jsonl.Float `json:"median_decode_throughput,omitzero"`
	TotalLatency           jsonl.Float `json:"total_latency,omitzero"`
	OverallThroughput      jsonl.Float `json:"overall_throughput,omitzero"`

	Format string `json:"format"`
	Time   string `json:"time"`
	Setup
	DType              string              `json:"dtype"`
	Quantization       string              `json:"quantization,omitempty"`
	KVCacheDType       string              `json:"kv_cache_dtype"`
	Device             string              `json:"device"`
	DeviceName         string              `json:"device_name"`
	Simulated          bool                `json:"simulated"`
	GPU                []kernels.Reading   `json:"gpu,omitempty"` // just after each sample
	DependentLaunch    bool                `json:"dependent_launch"`
	Carveout           *int                `json:"shared_memory_carveout,omitempty"`
	SyncEachOp         bool                `json:"sync_each_op,omitempty"`
	Threads            int                 `json:"threads"`
	TPSize             int                 `json:"tp_size"`
	EPSize             int                 `json:"ep_size,omitzero"` // only if above 1
	Nodes              int                 `json:"nnodes,omitzero"`  // likewise
	OneRank            bool                `json:"one_rank,omitempty"`
	KeptLayers         string              `json:"kept_layers,omitempty"`
	DraftTokens        int                 `json:"speculative_num_draft_tokens,omitzero"` // only if above 1
	PageSize           int                 `json:"page_size"`
	MaxTotalNumTokens  int                 `json:"max_total_num_tokens"`
	ChunkedPrefillSize int                 `json:"chunked_prefill_size"`
	Execution          string              `json:"execution"`
	Variants           map[string][]string `json:"variants"`
	Autotuned          tuning.Choices      `json:"autotuned,omitempty"`
	InputTokens        int                 `json:"input_tokens"`
	OutputTokens       int                 `json:"output_tokens"`
	Repeat             int                 `json:"repeat"`
	SyntheticKV        bool                `json:"synthetic_kv,omitempty"`
	KernelFiles        []kernels.File      `json:"kernel_files,omitempty"`

	ExpertRouting  string      `json:"expert_routing,omitempty"`
	PrefillExperts *expertLoad `json:"prefill_expert_load,omitempty"`
	DecodeExperts  *expertLoad `json:"decode_expert_load,omitempty"`

	*prefillKeys
	*decodeKeys

	Ceilings        map[string]jsonl.Float `json:"ceilings,omitempty"`
	PrefillFloor    jsonl.Float            `json:"prefill_floor,omitzero"`
	DecodeFloor     jsonl.Float            `json:"decode_floor,omitzero"`
	PrefillRoofline *roofline              `json:"prefill_roofline,omitempty"`
	DecodeRoofline  *roofline              `json:"decode_roofline,omitempty"`

	part     string // of the model, in words
	ran      *census
	ceilings *ceilings
}

// prefillKeys are absent from the row of a case with synthetic KV.
type prefillKeys struct {
	PrefillSteps         int           `json:"prefill_steps"`
	PrefillDeviceLatency jsonl.Float   `json:"prefill_device_latency,omitzero"`
	PrefillGBPerS        jsonl.Float   `json:"prefill_gb_per_s"`
	PrefillFLOPPerS      jsonl.Float   `json:"prefill_flop_per_s"`
	PrefillSpread        *jsonl.Float  `json:"prefill_spread"`
	PrefillSamples       []jsonl.Float `json:"prefill_samples"`
}

// decodeKeys are absent from the row of a case with no decode step.
type decodeKeys struct {
	PaddedBatchSize           int             `json:"padded_batch_size"`
	MedianDecodeDeviceLatency jsonl.Float     `json:"median_decode_device_latency,omitzero"`
	MedianPipelinedLatency    jsonl.Float     `json:"median_pipelined_decode_latency,omitzero"`
	DecodeGBPerS              jsonl.Float     `json:"decode_gb_per_s"`
	DecodeFLOPPerS            jsonl.Float     `json:"decode_flop_per_s"`
	DecodeSpread              *jsonl.Float    `json:"decode_spread"`
	MaxDecodeLatency          jsonl.Float     `json:"max_decode_latency"`
	DecodeSamples             [][]jsonl.Float `json:"decode_samples"`
	PipelinedSamples          [][]jsonl.Float `json:"pipelined_decode_samples,omitempty"`
}

func (s *Sweep) newRow(dev kernels.Info, budget engine.Budget, b batch, ran *census, samples []sample) row {
	var prefills, totals, steps, devicePrefills, deviceSteps, pipelined []float64
	var raw, rawPipelined [][]jsonl.Float
	for _, sample := range samples {
		prefills, totals = append(prefills, sample.prefill), append(totals, sample.total())
		steps, raw = append(steps, sample.decode...), append(raw, toFloats(sample.decode))
		if len(sample.pipelined) > 0 {
			pipelined, rawPipelined = append(pipelined, sample.pipelined...), append(rawPipelined, toFloats(sample.pipelined))
		}
		devicePrefills, deviceSteps = append(devicePrefills, sample.onDevice.prefill), append(deviceSteps, sample.onDevice.decode...)
	}
	r := row{
		RunName: s.RunName, BatchSize: b.size(), InputLen: b.inputLen(), OutputLen: b.outputLen,

		Format: "tacho-bench/1", Time: time.Now().UTC().Format(time.RFC3339), Setup: s.Setup,
		DType: budget.DType.String(), Quantization: budget.Quantization(), KVCacheDType: budget.KVDType.String(),
		Device: dev.Name, DeviceName: dev.Hardware, Simulated: dev.Simulated, DependentLaunch: dev.Overlap, Threads: dev.Threads, TPSize: max(budget.Ranks, budget.OneOf, 1),
		OneRank: budget.OneOf > 1, Carveout: dev.Carveout, SyncEachOp: dev.SyncOps,
		PageSize: budget.PageSize, MaxTotalNumTokens: budget.MaxTokens, ChunkedPrefillSize: budget.PrefillRows,
		Execution: "eager", Variants: ran.variants,
		InputTokens: b.inputTokens(), OutputTokens: b.size() * b.newTokens(), Repeat: len(samples), SyntheticKV: b.synthetic, ran: ran,
	}
	if budget.ExpertRanks > 1 {
		r.EPSize = budget.ExpertRanks
	}
	if b.drafts > 1 {
		r.DraftTokens = b.drafts
	}
	if !b.synthetic {
		prefill, total := jsonl.Float(stats.Median(prefills)), jsonl.Float(stats.Median(totals))
		r.PrefillLatency, r.PrefillThroughput = prefill, jsonl.Float(b.inputTokens())/prefill
		r.TotalLatency, r.OverallThroughput = total, jsonl.Float(b.inputTokens()+b.size()*b.newTokens())/total
		r.prefillKeys = &prefillKeys{
			PrefillDeviceLatency: jsonl.Float(stats.Median(devicePrefills)),
			PrefillSteps:         ran.prefill.steps, PrefillSpread: spread(prefills), PrefillSamples: toFloats(prefills),
			PrefillGBPerS: jsonl.Float(ran.prefill.cost.Bytes) / prefill / 1e9, PrefillFLOPPerS: jsonl.Float(ran.prefill.cost.FLOPs) / prefill,
		}
	}
	if ran.decode.graph {
		r.Execution = "graph"
	}
	if len(steps) > 0 {
		step := jsonl.Float(stats.Median(steps))
		all := step * jsonl.Float(ran.decode.steps)
		r.MedianDecodeLatency, r.MedianDecodeThroughput = step, jsonl.Float(b.size()*b.stepTokens())/step
		r.decodeKeys = &decodeKeys{
			MedianDecodeDeviceLatency: jsonl.Float(stats.Median(deviceSteps)),
			PaddedBatchSize:           ran.decode.rows / b.stepTokens(), DecodeSpread: spread(steps), MaxDecodeLatency: jsonl.Float(slices.Max(steps)), DecodeSamples: raw,
			DecodeGBPerS: jsonl.Float(ran.decode.cost.Bytes) / all / 1e9, DecodeFLOPPerS: jsonl.Float(ran.decode.cost.FLOPs) / all,
		}
	}
	if len(pipelined) > 0 {
		r.MedianPipelinedLatency, r.PipelinedSamples = jsonl.Float(stats.Median(pipelined)), rawPipelined
	}
	return r
}

// bound adds the least times that the ceilings allow, if there are any.
func (r *row) bound(c *ceilings) {
	if r.ceilings = c; c == nil {
		return
	}
	r.Ceilings = map[string]jsonl.Float{"gb_per_s": jsonl.Float(c.Bytes / 1e9), "flop_per_s": jsonl.Float(c.FLOPs)}
	if c.attention != c.FLOPs {
		r.Ceilings["attention_flop_per_s"] = jsonl.Float(c.attention)
	}
	prefill, _ := c.floor(r.ran.prefill.cost)
	decode, _ := c.floor(r.ran.decode.cost)
	r.PrefillFloor, r.DecodeFloor = jsonl.Float(prefill), jsonl.Float(decode/float64(max(r.ran.decode.steps, 1)))
}

// spread is null for a single value, which says nothing of noise.
func spread(values []float64) *jsonl.Float {
	if len(values) < 2 {
		return nil
	}
	return new(jsonl.Float(stats.Spread(values)))
}

func toFloats(values []float64) (all []jsonl.Float) {
	for _, v := range values {
		all = append(all, jsonl.Float(v))
	}
	return all
}

func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	if err := outfile.Check(path, outfile.Rows); err != nil {
		return option.Errorf("the result file %w; choose another {ResultFile}", err)
	}
	return nil
}

// save appends r to the result file, if there is one. If that fails it prints
// r to rescue, so that the measurement is not lost.
func (r row) save(path string, rescue io.Writer) error {
	if path == "" {
		return nil
	}
	line, err := jsonl.Line(r)
	if err != nil {
		return err
	}
	if err := outfile.Append(path, line); err != nil {
		fmt.Fprintf(rescue, "%s", line)
		return option.Errorf("the row above could not be saved: %w; free some space, or choose another {ResultFile}", err)
	}
	return nil
}
