//go:build cuda

package main

import (
	"fmt"
	"testing"

	"tacho/engine"
)

func TestCUDADisaggregates(t *testing.T) {
	t.Parallel()
	u, samples := onSimulator(t, "llama", "TACHO_SIM_DEVICES=2"), someSamples()[:3]
	u.writeWorkload(samples)
	want := u.alone(samples, engine.Options{})
	const small = "--warm_up 0 --max_batch_sizes 2 --max_num_tokens_per_instance 32 --max_tokens_in_paged_kvcache 128 "

	o, row := u.disaggregate(small+"--context_engine_dirs m --generation_engine_dirs m,m --cuda_graph_mode --cuda_graph_cache_size 1 --streaming", want)
	o.says("2 instances share GPU 0", "generation instance 0: peer-to-peer")
	if got := fmt.Sprint(row.Instances[0].GPUs, row.Instances[1].GPUs, row.Instances[2].GPUs, row.Compilations[1:]); got != "[0] [1] [0] [0 0]" {
		t.Errorf("the GPUs, and what generation compiled, are %s", got)
	}
	u.disaggregate(small+onePair+"--tp_size 2,1 --device_ids_for_instances [[1,0],[1]] --multi_block_mode=false", want)
	u.refuses(2, disaggregated+onePair+"--device_ids_for_instances [[0],[2]]", "names GPU 2", "only 0 to 1")
}
