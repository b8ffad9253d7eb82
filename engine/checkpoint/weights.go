package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tacho/engine/checkpoint/safetensors"
	"tacho/engine/model"
	"tacho/internal/option"
	"tacho/kernels"
)

// Weights are the tensors that a model needs, found and checked but not yet read.
type Weights struct {
	Unused []string // tensors of the checkpoint that the model does not need
	// OwnHead says that the config ties the head to the embedding, but that the files hold another. transformers uses that one.
	OwnHead bool
	// Quantization is the config's, corrected by what the files hold.
	Quantization model.Quantization

	blocks map[string]kernels.Block
	files  []*safetensors.File
}

// OpenWeights downloads and maps the weight files, and checks that they have
// each needed tensor in its shape.
func (c *Checkpoint) OpenWeights(ctx context.Context, needed []model.Tensor) (*Weights, error) {
	w := &Weights{Quantization: c.Config.Quantization, blocks: map[string]kernels.Block{}}
	if c.options.Dummy {
		for _, t := range needed {
			w.blocks[t.Name] = dummy(t, c.options.Seed)
		}
		return w, nil
	}
	stored, err := c.openFiles(ctx, w)
	if err == nil {
		err = c.match(w, needed, published(c.Config, stored))
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// dummy returns random values that keep activations near unit variance through
// any number of layers. Zeros or constants could run faster than real weights.
func dummy(t model.Tensor, seed uint64) kernels.Block {
	hash := fnv.New64a()
	fmt.Fprint(hash, seed, t.Name)
	b := kernels.Block{Rows: t.Rows, Cols: t.Cols, Seed: hash.Sum64(), Std: 0.1}
	switch {
	case t.IDs > 0:
		return dummyIDs(t, b.Seed)
	case t.Cols > 0:
		b.Std = float32(1 / math.Sqrt(float64(t.Cols)))
	case strings.HasSuffix(t.Name, "bias"):
	case t.Width > 0:
		b.Std = float32(1 / math.Sqrt(float64(t.Width)))
	default:
		b.Mean = 1 // of a norm
	}
	return b
}

// weightFiles returns the names of the safetensors files, and where the index puts each tensor if there is one.
func (c *Checkpoint) weightFiles(ctx context.Context) (names []string, weightMap map[string]any, err error) {
	const whole = "model.safetensors"
	_, wholeErr := c.Folder.Fetch(ctx, whole)
	if !absent(wholeErr) {
		return []string{whole}, nil, wholeErr
	}
	index, path, err := c.readJSON(ctx, whole+".index.json")
	switch {
	case err != nil:
		return nil, nil, err
	case index == nil && errors.Is(wholeErr, fs.ErrNotExist):
		return nil, nil, option.Errorf("%s has neither %s nor %[2]s.index.json, and tacho reads no other weight format; "+
			"convert the weights, or use {Dummy}", c.Folder, whole)
	case index == nil:
		return nil, nil, wholeErr
	}
	shards := map[string]bool{}
	weightMap, _ = index["weight_map"].(map[string]any)
	for tensor, shard := range weightMap {
		name, _ := shard.(string)
		if !filepath.IsLocal(name) {
			return nil, nil, fmt.Errorf("%s puts %s in %v, which is not a file in its folder", path, tensor, shard)
		}
		if !c.Config.LeftOnDisk(c.Config.PublishedName(tensor)) { // a shard that has nothing else is not even fetched
			shards[name] = true
		}
	}
	if len(shards) == 0 {
		return nil, nil, fmt.Errorf("%s has no weight_map; fetch it again", path)
	}
	return slices.Sorted(maps.Keys(shards)), weightMap, nil
}

func (c *Checkpoint) openFiles(ctx context.Context, w *Weights) (map[string]safetensors.Tensor, error) {
	names, weightMap, err := c.weightFiles(ctx)
	if err != nil {
		return nil, err
	}
	stored := map[string]safetensors.Tensor{}
	for _, name := range names {
		path, err := c.Folder.Fetch(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s lacks the shard %s, which its index names; fetch the model again", c.Folder, name)
		}
		if err != nil {
			return nil, err
		}
		file, err := safetensors.Open(path)
		if err != nil {
			return nil, err
		}
		w.files = append(w.files, file)
		for tensor, t := range file.Tensors {
			switch _, twice := stored[tensor]; {
			case twice && weightMap[tensor] == nil:
				return nil, fmt.Errorf("%s repeats the tensor %s of an earlier shard, and the index does not say which counts; fetch the model again", path, tensor)
			case !twice || weightMap[tensor] == name:
				stored[tensor] = t
			}
		}
	}
	return stored, nil
}

var (
	storedTypes = map[string]kernels.DType{"F32": kernels.F32, "F16": kernels.F16, "BF16": kernels.BF16, "F64": kernels.F64}
	// Older checkpoints also store what follows from the config.
	derived   = regexp.MustCompile(`\.(rotary_emb\.inv_freq|attn\.bias|attn\.masked_bias)$`)
	embedding = regexp.MustCompile(`\.(embed_tokens|wte)\.weight$`)
)

func (c *Checkpoint) match(w *Weights, needed []model.Tensor, stored unread) error {
	q := c.scheme
	q.stored = map[string]kernels.Block{}
	for _, want := range needed {
		name, ok := c.find(want.Name, stored)
		if !ok && want.Name == "lm_head.weight" {
			return fmt.Errorf("%s lacks the tensor lm_head.weight, though its config.json does not set tie_word_embeddings; "+
				"correct that, or fetch the model again", c.Folder)
		}
		if !ok {
			return fmt.Errorf("%s lacks the tensor %s, which its config.json calls for; correct that, or fetch the model again", c.Folder, want.Name)
		}
		b, err := stored.block(q, name, want)
		if err != nil {
			return fmt.Errorf("%s %w", c.Folder, err)
		}
		if want.PlusOne {
			b = plusOne(b)
		}
		if w.blocks[want.Name] = b; b.Scales != nil {
			q.stored[want.Name] = b
		}
	}
	stored.dropScales(&q)
	w.Quantization = q.summary()
	w.Unused = slices.DeleteFunc(slices.Sorted(maps.Keys(stored)), derived.MatchString)
	for _, name := range w.Unused {
		if c.contradicts(name, w) {
			return option.Errorf("%s has the tensor %s, which its config.json leaves out of the model; use the config that belongs to these weights, "+
				"or change the model on purpose with {Overrides}", c.Folder, name)
		}
		w.OwnHead = w.OwnHead || name == "lm_head.weight" && !w.isEmbedding(stored[name])
	}
	return nil
}

func plusOne(vector kernels.Block) kernels.Block {
	values := make([]float32, vector.Rows)
	kernels.Decode(values, vector.Type, vector.Data)
	for i := range values {
		values[i]++
	}
	return vectorOf(kernels.F32, values)
}

// contradicts reports whether an unused tensor shows that the config is another
// model's: one with more layers, or with a bias or a norm that this one lacks.
func (c *Checkpoint) contradicts(unused string, w *Weights) bool {
	layer, ok := model.LayerOf(unused)
	if !ok || c.overridden {
		return false
	}
	_, biasOfUsed := w.blocks[strings.TrimSuffix(unused, "bias")+"weight"]
	return layer >= c.Config.AllLayers || biasOfUsed || strings.HasSuffix(unused, "q_norm.weight")
}

// isEmbedding reports whether t has the embedding's values.
func (w *Weights) isEmbedding(t safetensors.Tensor) bool {
	for name, b := range w.blocks {
		if !embedding.MatchString(name) {
			continue
		}
		own := storedTypes[t.DType]
		if own == b.Type || own == 0 || b.Scales != nil || !slices.Equal(t.Shape, []int{b.Rows, b.Cols}) {
			return bytes.Equal(b.Data, t.Data)
		}
		got, want := make([]float32, b.Cols), make([]float32, b.Cols)
		for row := range b.Rows {
			kernels.Decode(got, own, t.Data[row*b.Cols*own.Size():])
			if kernels.Decode(want, b.Type, b.Data[row*b.Cols*b.Type.Size():]); !slices.Equal(got, want) {
				return false
			}
		}
	}
	return true
}

// find returns the name that a tensor is stored under. A model saved without
// its head lacks the first part of each name, and tied weights may have either name.
func (c *Checkpoint) find(name string, stored map[string]safetensors.Tensor) (string, bool) {
	candidates := []string{name, strings.TrimPrefix(strings.TrimPrefix(name, "model."), "transformer.")}
	if c.Config.Tied && embedding.MatchString(name) {
		candidates = append(candidates, "lm_head.weight")
	}
	for _, candidate := range candidates {
		for _, suffix := range []string{"", "_packed"} { // which compressed-tensors gives to 4-bit weights
			if _, ok := stored[candidate+suffix]; ok {
				return candidate + suffix, true
			}
		}
	}
	return "", false
}

// Source returns the weight that stacks the given tensors, which were among those needed or are parts of them.
func (w *Weights) Source(parts ...model.Tensor) (src kernels.WeightSource) {
	for _, t := range parts {
		b := w.blocks[t.Name].Part(t.Row, t.Rows, t.Col, t.Cols)
		if t.Flipped {
			values := make([]float32, t.Len())
			kernels.WeightSource{b}.Read(values, 0)
			b = vectorOf(kernels.F32, values)
			b.Rows, b.Cols, b.Transposed = t.Cols, t.Rows, true
		}
		src = append(src, b)
	}
	return src
}

// Release lets go of the file pages that have been read.
func (w *Weights) Release() (err error) {
	for _, f := range w.files {
		err = errors.Join(err, f.Release())
	}
	return err
}

// Close unmaps the files.
func (w *Weights) Close() (err error) {
	for _, f := range w.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
