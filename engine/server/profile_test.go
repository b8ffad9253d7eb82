package server

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tacho/engine/server/internal/profiler"
)

func (r *rig) arm(format string, args ...any) (id string) {
	r.Helper()
	time.Sleep(time.Second) // ids are times
	armed := r.send("POST /start_profile", format, args...)
	r.want("the reply", armed.is(200), "Start profiling.\n")
	return armed.Header.Get("X-Profile-Id")
}

func (r *rig) status() profiler.Status {
	synctest.Wait()
	return whole[profiler.Status](r.send("GET /profile_status", ""))
}

type traceEvent struct {
	Ph, Cat, Name string
	PID           any
	Args          object
}

func (r *rig) unzip(path string) string {
	zipped, err := os.ReadFile(path)
	must(r, err)
	reader, err := gzip.NewReader(bytes.NewReader(zipped))
	must(r, err)
	text, err := io.ReadAll(reader)
	must(r, err)
	return string(text)
}

func (r *rig) trace(path string) []traceEvent {
	return parse[struct{ TraceEvents []traceEvent }](r, r.unzip(path)).TraceEvents
}

// wantTraces takes the steps of each file of the last capture, by its name with ID for the id.
func (r *rig) wantTraces(endedBy string, want map[string]string) {
	r.Helper()
	s, got := r.status(), map[string]string{}
	for _, file := range s.Files {
		var steps []string
		if strings.HasSuffix(file.Name, ".trace.json.gz") {
			for _, e := range r.trace(filepath.Join(s.Dir, file.Name)) {
				if n, ok := strings.CutPrefix(e.Name, "step "); ok {
					steps = append(steps, n)
				}
			}
		}
		got[strings.TrimSuffix(strings.Replace(file.Name, s.ID, "ID", 1), ".trace.json.gz")] = strings.Join(steps, " ")
	}
	r.want("the capture", []any{s.State, s.Ending, got}, []any{"done", endedBy, want})
}

func TestCapturesHoldTheStepsAskedFor(t *testing.T) {
	// Each request is three steps of prefill and five of decode.
	for body, want := range map[string]map[string]string{
		`{"num_steps": "4", "profile_prefix": null, "with_stack": true}`:           {"ID-TP-0": "1 2 3 4"},
		`{"num_steps": 2, "start_step": "8", "profile_prefix": "a b"}`:             {"a b-ID-TP-0": "8 9"},
		`{"num_steps": 4, "profile_stages": ["prefill"]}`:                          {"ID-TP-0": "1 2 3 9"},
		`{"profile_by_stage": true}`:                                               {"ID-TP-0-EXTEND": "1 2 3", "ID-TP-0-DECODE": "4 5 6 7 8"},
		`{"profile_by_stage": true, "num_steps": 7, "profile_stages": ["decode"]}`: {"ID-TP-0-DECODE": "4 5 6 7 8 12 13"},
		`{"profile_by_stage": true, "num_steps": 1, "start_step": 5}`:              {"ID-TP-0-EXTEND": "9", "ID-TP-0-DECODE": "5"},
		`{"num_steps": 1, "activities": ["CPU", "MEM"]}`:                           {"ID-TP-0": "1", "ID-TP-0-memory.pprof": ""},
		`{"profile_by_stage": true, "num_steps": 2, "merge_profiles": true, "profile_prefix": "p"}`: {
			"p-ID-TP-0-EXTEND": "1 2", "p-ID-TP-0-DECODE": "4 5", "merged-ID": "1 2 4 5",
		},
	} {
		withRig(t, func(r *rig) {
			r.engine.PrefillRows, r.engine.LookAhead = 2, true
			r.start()
			r.arm("%s", body)
			for range 2 {
				r.want("the tokens", whole[generated](r.generate(ask(prompt, 6, "", ""))).IDs, r.greedy(prompt, 6))
			}
			r.wantTraces("num_steps", want)
		})
	}
}

func TestTracesHoldTheActivitiesAskedFor(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for activities, want := range map[string][]string{
			`null`:    {"cpu_op", "gpu_user_annotation", "kernel", "user_annotation"},
			`["GPU"]`: {"gpu_user_annotation", "kernel"},
			`["MEM"]`: {"memory"},
		} {
			id := r.arm(`{"num_steps": 1, "record_shapes": true, "merge_profiles": true, "activities": %s}`, activities)
			r.generate(ask(prompt, 2, "", "")).is(200)
			var categories []string
			for _, e := range r.trace(filepath.Join(r.status().Dir, "merged-"+id+".trace.json.gz")) {
				if e.Cat != "" {
					categories = append(categories, e.Cat)
				}
				if !strings.HasPrefix(fmt.Sprint(e.PID), "[TP00] ") || e.Cat == "kernel" && e.Args["Input Dims"] == nil ||
					e.Name == "KV in use" && (e.Ph != "C" || e.Args["bytes"] != 16*2048.0) {
					r.Errorf("%s: the event %+v", activities, e)
				}
			}
			r.want(activities, slices.Compact(slices.Sorted(slices.Values(categories))), want)
			if heap := filepath.Join(r.status().Dir, id+"-TP-0-memory.pprof"); activities == `["MEM"]` && !strings.Contains(r.unzip(heap), "inuse_space") {
				r.Errorf("%s is no heap profile", heap)
			}
		}
	})
}

func TestPartialTracesAreWritten(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.want("at first", r.status().State, "idle")
		r.send("POST /stop_profile", "").is(409, "no capture is running")
		first := r.arm("")
		r.want("once armed", r.status().State, "armed")
		r.generate(ask(prompt, 2, "", "")).is(200)
		r.send("GET /start_profile", `{"output_dir": %q}`, r.o.TraceDirs[0]+"/second").is(409, first, "/stop_profile")
		r.want("then", r.status().State, "recording")
		r.want("the reply", r.send("GET /stop_profile", "any").is(200), "Stop profiling. This will take some time.\n")
		entries, err := os.ReadDir(r.o.TraceDirs[0])
		r.want("the folder, straight after", fmt.Sprint(entries, err), "[- "+first+"-TP-0.trace.json.gz] <nil>")
		r.wantTraces("stop", map[string]string{"ID-TP-0": "1 2"})

		r.arm(`{"num_steps": 99, "timeout": 20}`)
		r.generate(ask(prompt, 1, "", "")).is(200)
		time.Sleep(21 * time.Second)
		r.wantTraces("timeout", map[string]string{"ID-TP-0": "3"})
		r.arm("{}")
		time.Sleep(601 * time.Second)
		r.wantTraces("timeout", map[string]string{})
		r.send("GET /profile_status?id="+first, "").is(200, `"ended_by":"stop"`)
		r.send("GET /profile_status?id=7", "").is(404)

		r.arm(`{"num_steps": 99}`)
		r.generate(ask(prompt, 1, "", "")).is(200)
		r.stop()
		must(r, r.result())
		r.wantTraces("shutdown", map[string]string{"ID-TP-0": "4"})
	})
}

func TestTracesStayInTheirFolders(t *testing.T) {
	withRig(t, func(r *rig) {
		top := r.TempDir()
		root, outside := top+"/traces", top+"/traces-not"
		must(r, errors.Join(os.Mkdir(root, 0o777), os.Mkdir(outside, 0o777), os.WriteFile(outside+"/secret", []byte("secret"), 0o666),
			os.Symlink(outside, root+"/absolute"), os.Symlink("../traces-not", root+"/relative"), os.Symlink("traces", top+"/link")))
		r.o.TraceDirs = []string{top + "/link"}
		r.start()
		for _, dir := range []string{outside, outside + "/new", root + "/../traces-not", top, root + "/absolute", root + "/relative/new", root + "/a\x00", "here"} {
			r.send("POST /start_profile", `{"output_dir": %s}`, appendJSON(nil, dir)).is(400)
		}
		for body, want := range map[string]string{
			`{"profile_prefix": "../a"}`: "profile_prefix", `{"profile_prefix": "a\\b"}`: "profile_prefix", `{"profile_prefix": "a\n"}`: "profile_prefix",
			`{"activities": []}`: "empty", `{"activities": ["RPD"]}`: "RPD", `{"activities": ["CUDA_PROFILER"]}`: "runs on cpu",
			`{"profile_stages": ["warm"]}`: "warm", `{"num_steps": 0}`: "num_steps", `{"num_steps": "x"}`: "num_steps", `{"timeout": 0}`: "timeout",
		} {
			r.send("POST /start_profile", "%s", body).is(400, want)
		}
		r.want("after all those", r.status().State, "idle")

		// A link that takes the folder's place later moves nothing.
		r.arm(`{"num_steps": 1, "output_dir": %q}`, root+"/a")
		must(r, errors.Join(os.Rename(root+"/a", root+"/b"), os.Symlink(outside, root+"/a")))
		r.generate(ask(prompt, 1, "", "")).is(200)
		r.want("the capture", r.status().State, "done")
		entries, err := os.ReadDir(outside)
		r.want("outside", fmt.Sprint(entries, err), "[- secret] <nil>")

		id := r.arm(`{"num_steps": 1, "output_dir": %q}`, top+"/link/c/d")
		r.generate(ask(prompt, 1, "", "")).is(200)
		name := r.status().Files[0].Name
		path, route := root+"/c/d/"+name, "GET /profile_files/"+id+"/"
		saved, err := os.ReadFile(path)
		must(r, errors.Join(err, os.WriteFile(root+"/c/d/other", nil, 0o666)))
		r.want("the download", r.send(route+name, "").is(200), string(saved))
		r.send(route+"other", "").is(404)
		r.send(route+"..%2f..%2f..%2ftraces-not%2fsecret", "").is(404)
		for _, link := range []func(string, string) error{os.Symlink, os.Link} {
			must(r, errors.Join(os.Remove(path), link(outside+"/secret", path)))
			r.send(route+name, "").is(404, "moved or changed")
		}

		r.arm(`{"output_dir": %q}`, root+"/gone")
		r.generate(ask(prompt, 1, "", "")).is(200)
		must(r, os.Remove(root+"/gone"))
		r.send("POST /stop_profile", "").is(500, "could not be saved")
		r.want("a capture with no folder", r.status().State, "failed")
	})
}

// bracketed is a device that notes when an outside profiler is switched, among its steps.
type bracketed struct {
	*device
	log *strings.Builder
}

func (b bracketed) StartProfiler() error { return b.log.WriteByte('(') }
func (b bracketed) StopProfiler() error  { return b.log.WriteByte(')') }

func TestCUDAProfilerOnlyBracketsSteps(t *testing.T) {
	withRig(t, func(r *rig) {
		var log strings.Builder
		r.backend = bracketed{r.device, &log}
		r.start()
		r.arm(`{"activities": ["CUDA_PROFILER"], "num_steps": 2, "start_step": 2}`)
		r.hold()
		result := r.later("POST /generate", "%s", ask(prompt, 5, "", ""))
		var states []string
		for range 5 {
			states = append(states, log.String())
			r.allow(1)
		}
		(<-result).is(200)
		r.want("during each step", states, []string{"", "(", "(", "()", "()"})
		r.wantTraces("num_steps", map[string]string{})
	})
}
