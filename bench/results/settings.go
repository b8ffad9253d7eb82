package results

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tacho/bench/internal/stats"
	"tacho/kernels"
)

// settings say how a case was run. One that is null, false or empty is left
// out, so that rows from before a switch existed equal those with it off.
type settings map[string]string

var (
	// Any other key with a scalar value is a setting, known or not.
	notSetting = regexp.MustCompile(`^(run_name|batch_size|input_len|output_len|output_tokens|format|time|repeat|tag|dataset_name|request_rate)$|` +
		`(^|_)(latency|throughput|per_s|floor|spread|samples|ms|seconds|duration|timestamp)$`)
	// A fraction that is named for a stage was measured too.
	ofStage = regexp.MustCompile(`(^|_)(prefill|decode)_`)
	// These hold for a whole sweep, and are listed first, in this order. The rest may depend on the shape.
	runWide = strings.Fields(`simulated backend base_url device device_name gpu.name gpu.driver gpu.power_limit_w model model_digest model_config model_overrides
		load_format dtype kv_cache_dtype quantization expert_routing synthetic_kv profiler_attached threads tp_size ep_size nnodes cpu_affinity
		kept_layers one_rank speculative_num_draft_tokens page_size chunked_prefill_size dependent_launch shared_memory_carveout sync_each_op
		prompt_filename random_seed build.version build.commit build.go build.binary_sha256`)
	// These drift by themselves, so they are shown but set no run apart.
	drifting = []string{
		"max_total_num_tokens", "gpu.sm_clock_mhz", "gpu.memory_clock_mhz",
		"max_req_input_len", "total_input_tokens", "total_output_tokens",
	}

	hash = regexp.MustCompile(`\b([0-9a-f]{12})[0-9a-f]{28,}\b`)
)

// scalar returns a string, number or true as text, and anything else as "".
func scalar(raw json.RawMessage) string {
	if bytes.HasPrefix(raw, []byte("[")) || bytes.HasPrefix(raw, []byte("{")) {
		return ""
	}
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return Printable(text)
	}
	if string(raw) == "false" {
		return ""
	}
	if v, err := strconv.ParseFloat(string(raw), 64); err == nil && bytes.ContainsAny(raw, ".eE") {
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return string(raw)
}

func (s settings) set(key, value string) {
	if value != "" {
		s[Printable(key)] = hash.ReplaceAllString(Printable(value), "$1")
	}
}

// nested is as optional, but leaves a scalar to be a plain setting.
func nested[T any](r *row, key string) (v T) {
	if scalar(r.object[key]) != "" {
		return v
	}
	return optional(r, key, func(T) bool { return true })
}

func (r *row) readSettings() {
	s := settings{}
	for key, raw := range r.object {
		measured := ofStage.MatchString(key) && raw[0] != '"' && strings.Contains(scalar(raw), ".")
		if !measured && !notSetting.MatchString(key) {
			s.set(key, scalar(raw))
		}
	}
	for key, raw := range nested[object](r, "build") {
		s.set("build."+key, scalar(raw))
	}
	for op, variants := range nested[map[string][]string](r, "variants") {
		s.set("variants."+op, strings.Join(slices.Sorted(slices.Values(variants)), ", "))
	}
	for bucket, choice := range nested[map[string]kernels.Choice](r, "autotuned") {
		s.set("autotuned."+bucket, choice.String())
	}
	for _, f := range nested[[]object](r, "kernel_files") {
		key := "kernel_files." + scalar(f["variant"])
		s.set(key, strings.TrimSpace(s[key]+" "+cmp.Or(scalar(f["sha256"]), "no hash")))
		if scalar(f["launches"]) == "0" {
			r.idle = append(r.idle, Printable(scalar(f["variant"])))
		}
	}
	r.settings = s
	r.readGPU(nested[[]object](r, "gpu"))
}

func (r *row) readGPU(readings []object) {
	if len(readings) == 0 {
		return
	}
	for _, key := range []string{"name", "driver", "power_limit_w"} {
		r.settings.set("gpu."+key, scalar(readings[0][key]))
	}
	clocks := map[string][]float64{}
	for _, reading := range readings {
		for _, key := range []string{"sm_clock_mhz", "memory_clock_mhz"} {
			if mhz, err := strconv.ParseFloat(string(reading[key]), 64); err == nil {
				clocks[key] = append(clocks[key], mhz)
			}
		}
		var reasons []string
		_ = json.Unmarshal(reading["throttle_reasons"], &reasons) // absent if there were none
		for _, reason := range reasons {
			r.throttled = append(r.throttled, Printable(reason))
		}
	}
	for key, mhz := range clocks {
		r.settings.set("gpu."+key, fmt.Sprintf("%.0f", stats.Median(mhz)))
	}
}

// RunWide reports whether a setting is sure to be the same in all cases of a run.
func RunWide(key string) bool {
	return slices.Contains(runWide, key) || strings.HasPrefix(key, "kernel_files.") || OfServer(key) && isFixed(key)
}

// OfServer reports whether a setting is one that a server gave of itself.
func OfServer(key string) bool { return strings.HasPrefix(key, "server.") }

func isFixed(key string) bool {
	return !slices.ContainsFunc(drifting, func(name string) bool { return key == name || strings.HasSuffix(key, "."+name) })
}

// A digest stands for some settings, so that rows need not be compared in pairs.
type digest [sha256.Size]byte

// digest returns that of the keys that count.
func (s settings) digest(counts func(string) bool) digest {
	var lines []string
	for key, value := range s {
		if counts(key) {
			lines = append(lines, key+"\t"+value) // both are printable
		}
	}
	slices.Sort(lines)
	return sha256.Sum256([]byte(strings.Join(lines, "\n")))
}

// Setting returns the value of a setting, or "" if it is not set.
func (c *Case) Setting(key string) string { return c.settings[key] }

// SettingKeys returns the settings that any of the cases has, the weightiest first.
func SettingKeys(cases ...*Case) []string {
	found := settings{}
	for _, c := range cases {
		maps.Copy(found, c.settings)
	}
	rank := func(key string) int {
		if i := slices.Index(runWide, key); i >= 0 {
			return i
		}
		return len(runWide)
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a, b)) })
}
