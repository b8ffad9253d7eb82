// Package trace writes timed steps as Chrome trace events, which Perfetto opens.
//
// The host and the device are two processes of the trace. Categories and
// arguments are named as in PyTorch's traces, since scripts filter on them.
package trace

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"tacho/kernels"
)

// A Step is where the time of one step went.
type Step struct {
	// The host began it, had its input ready, had launched it, saw the device finish, and ended it.
	Began, Packed, Launched, Finished, Ended time.Time

	Batch []kernels.Extent
	Spans []kernels.Span // which count from Packed
}

// A Capture is some steps, and what to write of them.
type Capture struct {
	Name   string // of all the steps together, such as "prefill"
	First  int    // the number of the first step
	Steps  []Step
	Device kernels.Info

	HostWork, DeviceWork bool
	Shapes               bool // of each operand, beside the op's own sizes
}

type track struct{ pid, tid int }

var hostTrack, layerTrack, opTrack = track{1, 1}, track{2, 1}, track{2, 2}

type event struct {
	Phase    string         `json:"ph"`
	Category string         `json:"cat,omitempty"`
	Name     string         `json:"name"`
	PID      int            `json:"pid"`
	TID      int            `json:"tid"`
	Start    float64        `json:"ts"` // microseconds
	Duration float64        `json:"dur"`
	Args     map[string]any `json:"args,omitempty"`
}

// events gathers those of a trace that starts at origin.
type events struct {
	origin time.Time
	all    []event
}

func (e *events) name(t track, process, thread string) {
	for kind, name := range [...]string{process, thread} {
		e.all = append(e.all, event{Phase: "M", Name: [...]string{"process_name", "thread_name"}[kind], PID: t.pid, TID: t.tid, Args: map[string]any{"name": name}})
	}
}

func (e *events) span(t track, category, name string, from, to time.Time, args map[string]any) {
	micros := func(d time.Duration) float64 { return float64(d) / 1e3 }
	e.all = append(e.all, event{"X", category, name, t.pid, t.tid, micros(from.Sub(e.origin)), micros(to.Sub(from)), args})
}

// Write writes a Capture of at least one step, gzipped.
func (c Capture) Write(w io.Writer) error {
	e := &events{origin: c.Steps[0].Began}
	if c.HostWork {
		c.addHost(e)
	}
	if c.DeviceWork {
		device := fmt.Sprintf("%s (%s)", c.Device.Name, c.Device.Hardware)
		e.name(layerTrack, device, "layers")
		e.name(opTrack, device, "ops")
		for _, step := range c.Steps {
			c.addDevice(e, step)
		}
	}
	zipped := gzip.NewWriter(w)
	err := json.NewEncoder(zipped).Encode(map[string]any{"traceEvents": e.all, "displayTimeUnit": "ms", "simulated": c.Device.Simulated})
	return errors.Join(err, zipped.Close())
}

func (c Capture) addHost(e *events) {
	e.name(hostTrack, "host", "engine")
	e.span(hostTrack, "user_annotation", c.Name, e.origin, c.Steps[len(c.Steps)-1].Ended, nil)
	for i, s := range c.Steps {
		tokens := 0
		for _, extent := range s.Batch {
			tokens += extent.New
		}
		e.span(hostTrack, "user_annotation", fmt.Sprint("step ", c.First+i), s.Began, s.Ended, map[string]any{"sequences": len(s.Batch), "tokens": tokens})
		e.span(hostTrack, "cpu_op", "schedule", s.Began, s.Packed, nil)
		e.span(hostTrack, "cpu_op", "launch", s.Packed, s.Launched, nil)
		e.span(hostTrack, "cpu_op", "wait", s.Launched, s.Finished, nil)
		e.span(hostTrack, "cpu_op", "commit", s.Finished, s.Ended, nil)
	}
}

func (c Capture) addDevice(e *events, s Step) {
	var layerStart time.Time
	for i, span := range s.Spans {
		op, from, to := span.Op, s.Packed.Add(span.Start), s.Packed.Add(span.Start+span.Time)
		cost := op.Cost(s.Batch)
		args := map[string]any{"layer": op.Layer, "op": op.Def.Name, "variant": op.Variant, "shape": op.Shape(), "bytes": cost.Bytes, "flops": cost.FLOPs}
		if c.Shapes {
			addShapes(args, "Input", op.In)
			addShapes(args, "Output", op.Out)
		}
		e.span(opTrack, "kernel", op.Def.Name+"/"+op.Variant, from, to, args)

		if i == 0 || s.Spans[i-1].Op.Layer != op.Layer {
			layerStart = from
		}
		if op.Layer >= 0 && (i+1 == len(s.Spans) || s.Spans[i+1].Op.Layer != op.Layer) {
			e.span(layerTrack, "gpu_user_annotation", fmt.Sprint("layer ", op.Layer), layerStart, to, nil)
		}
	}
}

func addShapes(args map[string]any, side string, tensors []kernels.Tensor) {
	var shapes [][]int
	var types []string
	for _, x := range tensors {
		shapes, types = append(shapes, x.Shape[:x.Rank()]), append(types, x.Type.String())
	}
	args[side+" Dims"], args[side+" type"] = shapes, types
}
