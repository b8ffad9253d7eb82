package model

import (
	"cmp"
	"math"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// A Config is a model's settings, with every default filled in.
type Config struct {
	Architecture string        // model_type, such as llama
	DType        kernels.DType // of the checkpoint
	Overflows    bool          // its activations pass what float16 holds
	Quantization Quantization

	Vocab, Dim, FFNDim      int
	Heads, KVHeads, HeadDim int
	Context                 int     // the longest sequence
	Layers                  []Layer // those that run
	AllLayers, DraftLayers  int     // of the whole model, and those after them that only drafts would need

	NormEps                   float64
	Activation                kernels.Activation
	Tied                      bool // the head is the embedding
	QKVBias, OutBias, MLPBias bool
	QKNorm                    bool
	Rope                      *Rope // nil if positions are learned
	LocalRope                 *Rope // of the layers with a window, if they have their own
	EOS                       []int32

	// Each of these is nil in a model that has none.
	Experts *Experts
	Delta   *Delta
	Latent  *Latent
	Indexer *Indexer
	Hyper   *Hyper
}

// Width returns that of what passes from layer to layer.
func (c Config) Width() int {
	if c.Hyper != nil {
		return c.Hyper.Streams * c.Dim
	}
	return c.Dim
}

const (
	maxLayers  = 1024
	maxHeadDim = 1 << 14
)

var activations = map[string]kernels.Activation{
	"silu": kernels.SiLU, "swish": kernels.SiLU, "relu": kernels.ReLU, "gelu": kernels.GELU,
	"gelu_new": kernels.GELUTanh, "gelu_fast": kernels.GELUTanh, "gelu_pytorch_tanh": kernels.GELUTanh,
}

// readSizes reads what every architecture has. A default of zero is derived from the other sizes.
func (c *Config) readSizes(s settings.Object, defaults Config) {
	c.Vocab = s.Size("vocab_size", defaults.Vocab)
	c.Dim = s.Size("hidden_size", defaults.Dim)
	c.FFNDim = s.Size("intermediate_size", cmp.Or(defaults.FFNDim, 4*c.Dim))
	c.Context = s.Size("max_position_embeddings", defaults.Context)
	c.Tied = s.Flag("tie_word_embeddings", defaults.Tied)
	c.Heads = s.Size("num_attention_heads", defaults.Heads)

	if !s.Has("head_dim") && defaults.HeadDim == 0 && c.Dim%c.Heads != 0 {
		s.Fail("hidden_size %d is not a multiple of num_attention_heads %d, and there is no head_dim", c.Dim, c.Heads)
	}
	c.HeadDim = s.Size("head_dim", cmp.Or(defaults.HeadDim, c.Dim/c.Heads))
	if c.HeadDim > maxHeadDim {
		s.Fail("the head size %d is past the limit of %d", c.HeadDim, maxHeadDim)
	}
	if c.Heads*c.HeadDim > settings.MaxSize {
		s.Fail("num_attention_heads %d times head_dim %d is past the limit of %d", c.Heads, c.HeadDim, settings.MaxSize)
	}
	if c.AllLayers = s.Size("num_hidden_layers", defaults.AllLayers); c.AllLayers > maxLayers {
		s.Fail("num_hidden_layers %d is past the limit of %d", c.AllLayers, maxLayers)
	}
	for i := range min(c.AllLayers, maxLayers) {
		c.Layers = append(c.Layers, Layer{Number: i, Scale: 1 / math.Sqrt(float64(c.HeadDim))})
	}
}

// readDecoder reads what Llama and its descendants have in common.
func (c *Config) readDecoder(s settings.Object, defaults Config) {
	defaults.Dim, defaults.Heads, defaults.AllLayers = 4096, 32, 32
	c.readSizes(s, defaults)
	c.readKVHeads(s, defaults.KVHeads)
	c.NormEps = s.Number("rms_norm_eps", 1e-6)
	c.Activation = settings.Pick(s, "hidden_act", "silu", activations)
	if s.Has(localScaling) {
		s.Fail("rope_parameters has settings for each layer type, but model_type %q has one rope for all layers", c.Architecture)
	}
	c.readRope(s, "rope_scaling", s.Positive("rope_theta", 10000))
}

// readKVHeads takes a default of zero to mean one for each query head.
func (c *Config) readKVHeads(s settings.Object, fallback int) {
	if fallback == 0 || s.Null("num_key_value_heads") {
		fallback = c.Heads
	}
	c.KVHeads = s.Size("num_key_value_heads", fallback)
	if c.Heads%c.KVHeads != 0 {
		s.Fail("num_attention_heads %d is not a multiple of num_key_value_heads %d", c.Heads, c.KVHeads)
	}
}
