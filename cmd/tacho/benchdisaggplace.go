package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tacho/bench/load/disagg"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
	"tacho/kernels/cuda"
	"tacho/kernels/ref"
)

// place finds what is wrong with the instances' settings, and shares out the machine.
func (f *disaggFlags) place(ctx context.Context) ([]disagg.Seat, error) {
	seats := make([]disagg.Seat, len(f.dirs()))
	for i, dir := range f.dirs() {
		ranks, err := disagg.RanksIn(ctx, dir, checkpoint.Options{HubOptions: f.hub, Dummy: f.loadFormat == "dummy"}, maxRanks)
		if err != nil {
			return nil, err
		}
		seats[i] = disagg.Seat{Index: i, Device: cmp.Or(f.device, "cpu"), Ranks: valueFor(i, f.tpSizes, ranks), Threads: f.threads}
		if ids := valueFor(i, f.deviceIDs, nil); ids != nil && len(ids) != seats[i].Ranks {
			return nil, usagef("--device_ids_for_instances gives %s the GPUs %v, but its --tp_size is %d; give it one for each rank", dir, ids, seats[i].Ranks)
		}
		if err := f.vet(ctx, seats[i]); err != nil {
			return nil, err
		}
	}

	gpus := 0
	if f.device == "" || f.device == "cuda" {
		var err error
		if gpus, err = cuda.Count(); err != nil && (f.device == "cuda" || !errors.Is(err, cuda.ErrUnavailable)) {
			return nil, fmt.Errorf("%w; --device cpu runs without a GPU", err)
		} else if err != nil {
			f.log.infof("%v", err)
		}
	}
	if gpus > 0 {
		return seats, cmp.Or(f.shareGPUs(seats, gpus), f.shareHost(seats))
	}
	f.ignore("the run is not on a GPU", "device_ids_for_instances", "cuda_graph_mode", "cuda_graph_cache_size", "multi_block_mode")
	return seats, f.shareHost(seats)
}

// vet reads a model's settings, and holds the flags against them.
func (f *disaggFlags) vet(ctx context.Context, s disagg.Seat) error {
	own := *f.engineFlags
	if own.model, own.ranks.Ranks = f.dirs()[s.Index], s.Ranks; s.Index > 0 {
		own.log = "error" // it would only say what the first did
	}
	m, err := own.openModel(ctx)
	if err != nil {
		return err
	}
	if _, err := engine.Plan(m.Config, kernels.Info{Ranks: s.Ranks}, m.options); err != nil {
		return usagef("%s: %w", own.model, err)
	}
	if m.options.Windows == nil && !slices.ContainsFunc(m.Config.Layers, func(l model.Layer) bool { return l.Window > 0 }) {
		own.ignore("the model attends to all positions; give --max_attention_window", "sink_token_len")
	}
	return nil
}

func (f *disaggFlags) shareGPUs(seats []disagg.Seat, gpus int) error {
	for i, s := range seats {
		seats[i].GPUs = valueFor(i, f.deviceIDs, nil)
		if s.Ranks > gpus {
			return fmt.Errorf("%s has %d ranks, which need a GPU each, and the driver sees %d; lower --tp_size", f.dirs()[i], s.Ranks, gpus)
		}
		if ids := seats[i].GPUs; ids != nil && slices.Max(ids) >= gpus {
			return usagef("--device_ids_for_instances names GPU %d, but the driver sees only 0 to %d", slices.Max(ids), gpus-1)
		}
	}
	for id, n := range disagg.ShareGPUs(seats, gpus) {
		if n > 1 {
			f.log.warnf("%d instances share GPU %d, so each slows the others", n, id)
		}
	}
	if !f.graphs {
		f.ignore("there are graphs only with --cuda_graph_mode", "cuda_graph_cache_size")
	}
	return nil
}

func (f *disaggFlags) shareHost(seats []disagg.Seat) error {
	for _, s := range seats {
		if s.GPUs == nil && s.Threads%s.Ranks != 0 {
			return usagef("--threads %d is for each instance, and cannot be shared evenly among the %d ranks of one; use a multiple of that", s.Threads, s.Ranks)
		}
	}
	host, err := ref.Open(ref.Options{})
	if err != nil {
		return err
	}
	defer host.Close()
	cores := host.Info().Threads
	threads, err := disagg.ShareHost(seats, cores, pinsRanks())
	if threads > cores {
		f.log.warnf("the instances have %d threads and this process %d cores, so each slows the others", threads, cores)
	}
	return err
}
