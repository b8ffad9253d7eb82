package main

import "tacho/internal/option"

// flagOfField has the flag behind each option that a message from below may name.
var flagOfField = map[string]string{
	"Context": "--context-length", "MaxTokens": "--max-total-tokens", "MaxSeqs": "--max-running-requests", "MemFraction": "--mem-fraction-static",
	"PrefillRows": "--chunked-prefill-size", "PageSize": "--page-size", "DType": "--dtype", "Kernels": "--kernel",
	"Windows": "--max_attention_window", "Sinks": "--sink_token_len", "Eager": "--disable-cuda-graph", "Ranks": "--tp-size",
	"ExpertRanks": "--ep-size", "OneOf": "--one-rank", "DraftTokens": "--speculative-num-draft-tokens",

	"Overrides": "--json-model-override-args", "Revision": "--revision", "CacheDir": "--download-dir", "Dummy": "--load-format dummy",
	"Device": "--device", "KernelFiles": "--kernel-file", "Shape": "--shape",

	"GPU": "--base-gpu-id", "SyncOps": "--sync-each-op", "Autotune": "--autotune", "Nodes": "--nnodes", "Node": "--node-rank",
	"Address": "--dist-init-addr",

	"AllowedHosts": "--allow-host", "MaxQueued": "--max-queued-requests", "TraceDirs": "--allow-trace-dir", "Metrics": "--enable-metrics",
	"Tokenizer": "--tokenizer-path",

	"BatchSizes": "--batch-size", "InputLens": "--input-len", "OutputLens": "--output-len", "SyntheticKV": "--synthetic-kv",
	"ResultFile": "--result-filename", "ArrayFile": "--pydantic-result-filename", "Profiling.Prefix": "--profile-filename-prefix",

	"Dataset.Name": "--dataset-name", "Dataset.Path": "--dataset-path", "AsIDs": "--tokenize-prompt", "ContextLen": "--sharegpt-context-len",
	"ChatTemplate": "--apply-chat-template", "Adapters": "--lora-name",

	"Backend": "--backend", "BaseURL": "--base-url", "Host": "--host", "Port": "--port",
	"Model": "--model", "Headers": "--header", "Rate": "--request-rate", "MaxConcurrency": "--max-concurrency",
	"Timeout": "--request-timeout", "ReadyTimeout": "--ready-check-timeout-sec", "OutputFile": "--output-file", "WholeReplies": "--disable-stream",
	"Logprobs": "--return-logprob", "RoutedExperts": "--return-routed-experts", "LogprobIDs": "--token-ids-logprob", "LogprobsFrom": "--logprob-start-len",
	"FakePrefill": "--fake-prefill",

	"Dataset": "--dataset", "Group": "--static_emulated_batch_size", "StepTokens": "--max_num_tokens_per_instance", "Chunked": "--enable_chunked_context_per_instance",
	"MaxSamples": "--max_num_samples", "MaxPromptLen": "--max_prompt_len",

	"Capture.Dir": "--output-dir", "Capture.Download": "--download", "Capture.Timeout": "--timeout",

	"FailAbove": "--fail-above", "OldRun": "--old-run", "NewRun": "--new-run", "Output": "--output",
	"Runs": "--run",
}

func init() {
	option.Spell = func(field string) string { return flagOfField[field] }
}
