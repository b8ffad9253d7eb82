package model

import (
	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("llama", architecture{classes: "LlamaForCausalLM", read: readLlama, build: newLlama})
}

func readLlama(s settings.Object, c *Config) {
	c.readDecoder(s, Config{Vocab: 32000, FFNDim: 11008, Context: 2048})
	c.QKVBias, c.OutBias, c.MLPBias = s.Flag("attention_bias", false), s.Flag("attention_bias", false), s.Flag("mlp_bias", false)
}

// llama is also Mistral, Qwen2 and Qwen3, which add only what a Config can
// say: windows, biases, and a norm of each query and key.
type llama struct {
	Config
	ends
	freqs  kernels.Tensor
	blocks []block
}

func newLlama(c Config, w binder) Model { return newSparseLlama(c, w, nil) }

// newSparseLlama has sparse bind the MLP of each layer that has experts.
func newSparseLlama(c Config, w binder, sparse func(layer string) *mixture) *llama {
	norm := func(module string) kernels.Norm { return w.norm(module, c.Dim, c.NormEps) }
	m := &llama{Config: c, ends: w.ends(c, "model.embed_tokens", norm("model.norm")), freqs: w.Constant(c.Rope.Freqs)}
	for _, layer := range c.Layers {
		module := layer.module()
		attn := module + "self_attn."
		l := block{
			attnNorm: norm(module + "input_layernorm"),
			qkv:      w.qkv(attn, c.QKVBias),
			out:      w.linear(w.queries, c.OutBias, projection{attn + "o_proj", w.dim}),
		}
		if mlpNorm := norm(module + "post_attention_layernorm"); layer.Experts {
			l.mlp = mlp{norm: mlpNorm, experts: sparse(module)}
		} else {
			l.mlp = w.gatedMLP(mlpNorm, module+"mlp.", usualNames, w.ffn, c.MLPBias)
		}
		if c.QKNorm {
			l.rotation = kernels.Rotation{
				QNorm: w.vector(attn+"q_norm.weight", c.HeadDim), KNorm: w.vector(attn+"k_norm.weight", c.HeadDim), Eps: c.NormEps,
			}
		}
		m.blocks = append(m.blocks, l)
	}
	return m
}

func (m *llama) State() [][]Buffer { return m.kvState(m.Config) }

func (m *llama) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	m.embed(b, x, m.embedding, in.Tokens)
	m.runBlocks(b, m.Config, m.blocks, x, m.Rope.angles(b, m.freqs, in.Positions), in, state)
	return m.logits(b, x, in)
}
