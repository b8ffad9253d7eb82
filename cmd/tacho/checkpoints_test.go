package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"tacho/engine/checkpoint/safetensors"
)

func (u *user) replace(file, old, with string) {
	u.write(file, strings.Replace(u.read(file), old, with, 1))
}

func TestAFaultyCheckpointGetsOneSentence(t *testing.T) {
	const shard = "m/model-00002-of-00002.safetensors"
	for want, damage := range map[string]func(*user){
		"00002-of-00002.safetensors is cut off": func(u *user) { u.write(shard, u.read(shard)[:50000]) },
		"Git LFS pointer":                       func(u *user) { u.write(shard, "version https://git-lfs.github.com/spec/v1\n") },
		"lacks the shard model-00002":           func(u *user) { must(t, os.Remove(u.path(shard))) },
		"has neither model.safetensors nor":     func(u *user) { must(t, os.Remove(u.path("m/model.safetensors.index.json"))) },
		"has no config.json":                    func(u *user) { must(t, os.Remove(u.path("m/config.json"))) },
		"not a file in its folder":              func(u *user) { u.replace("m/model.safetensors.index.json", `"model-0`, `"../model-0`) },
		"lacks the tensor model.layers.2.":      func(u *user) { u.replace("m/config.json", `layers": 2`, `layers": 3`) },
		"has the tensor model.layers.1.":        func(u *user) { u.replace("m/config.json", `layers": 2`, `layers": 1`) },
		"lacks the tensor lm_head.weight":       func(u *user) { u.replace("m/config.json", `embeddings": true`, `embeddings": false`) },
		"[128 64], but its config.json calls for [96 64]": func(u *user) {
			u.replace("m/config.json", `"intermediate_size": 128`, `"intermediate_size": 96`)
		},
		"does not fit in memory": func(u *user) {
			u.replace("m/config.json", `"hidden_size": 64`, `"hidden_size": 16777216`)
			u.replace("m/config.json", `"vocab_size": 384`, `"vocab_size": 16777216`)
		},
		"hf_quant_config.json: the checkpoint is quantized with W4A16_AWQ (modelopt)": func(u *user) {
			u.write("m/hf_quant_config.json", `{"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "W4A16_AWQ"}}`)
		},
		"as F8_E4M3": func(u *user) {
			u.edit(shard, func(all map[string]safetensors.Tensor) {
				for name, tensor := range all {
					all[name] = safetensors.Tensor{DType: "F8_E4M3", Shape: tensor.Shape, Data: tensor.Data[:len(tensor.Data)/2]}
				}
			})
		},
	} {
		u := newUser(t, "llama3")
		damage(u)
		u.refuses(1, "bench --model m --input-len 8", want)
	}
	u := newUser(t, "qwen2")
	u.refuses(1, "info --model m/reference.safetensors", "not a file that tacho reads")
	u.write("m/config.json", strings.NewReplacer("qwen2", "llama", "Qwen2", "Llama").Replace(u.read("m/config.json")))
	u.refuses(1, "bench --model m", "has the tensor model.layers.0.self_attn.k_proj.bias")
	u.run(0, "bench --model m --input-len 2 --json-model-override-args", `{"num_hidden_layers": 1}`).says("does not use", "model.layers.1.")

	u = newUser(t, "gpt2")
	u.refuses(1, "bench --model m --input-len 8 250 --output-len 7", "250 input and 7 output", "256")
	u.refuses(1, "bench --model m --input-len 8 --context-length 300", "only 256 positions")
	u.refuses(1, "bench --model ./nowhere", "neither a folder nor a hub id")
	u.run(0, "bench --model m --input-len 250 --output-len 6")
}

func TestOtherNamesOfTensors(t *testing.T) {
	u := newUser(t, "gpt2")
	u.edit("m/model.safetensors", func(all map[string]safetensors.Tensor) {
		for name, tensor := range all {
			delete(all, name)
			all[strings.TrimPrefix(name, "transformer.")] = tensor
		}
		all["h.0.attn.bias"], all["lm_head.weight"] = all["wpe.weight"], all["wte.weight"]
	})
	u.run(0, checkFixture).says("does not use these tensors of its checkpoint: lm_head.weight\n")
	u.edit("m/model.safetensors", func(all map[string]safetensors.Tensor) { delete(all, "wte.weight") })
	u.run(0, checkFixture)
	u.edit("m/model.safetensors", func(all map[string]safetensors.Tensor) {
		all["wte.weight"], all["lm_head.weight"] = all["lm_head.weight"], all["wpe.weight"]
	})
	u.run(0, checkFixture).says("lm_head.weight (which is not the embedding")
}

func TestAHubIDIsDownloadedOnceAndWorksOffline(t *testing.T) {
	u := newUser(t, "llama3")
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("c", 40))
		data, err := os.ReadFile(u.path("m" + r.URL.Path[strings.LastIndex(r.URL.Path, "/"):]))
		if err != nil || !strings.HasPrefix(r.URL.Path, "/org/tiny/resolve/") {
			w.Header().Set("X-Error-Code", "EntryNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(string(data)))
	}))
	defer hub.Close()

	const line = "bench --model org/tiny --correct --reference m/reference.safetensors"
	offline := u.env
	u.env = []string{"HF_ENDPOINT=" + hub.URL, "HF_HOME=" + u.path("hf")}
	u.run(0, line).prints("\nPASS")
	u.env = offline
	u.run(0, line).prints("\nPASS")
	u.run(0, checkFixture+"--model hf/hub/models--org--tiny/snapshots/"+strings.Repeat("c", 40)).prints("\nPASS")
}
