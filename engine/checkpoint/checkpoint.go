// Package checkpoint finds a model's settings and weights: in a folder, on the
// hub, or, for dummy weights, among the built-in shapes.
//
// It knows how files store tensors, but not what a model does with
// them. What it cannot represent it refuses by name.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tacho/engine/internal/settings"
	"tacho/engine/model"
	"tacho/internal/modelfile"
	"tacho/internal/option"
	"tacho/internal/textfile"
	"tacho/kernels"
)

const maxJSONBytes = 64 << 20

// Options say how a model is opened.
type Options struct {
	HubOptions
	Overrides string // a JSON object whose keys replace those of config.json
	Dummy     bool   // weights are random, and a built-in shape stands in for the hub
	Seed      uint64 // of dummy weights

	Routing kernels.Routing // of a model with experts; only the model's own gives its text
	// KeepLayers, if positive, leaves only about so many; see [model.Config.Keep].
	KeepLayers int
}

// A Checkpoint is a model whose weights have not been looked at yet.
type Checkpoint struct {
	Config  model.Config
	Folder  *Folder
	Origin  string   // of Config: a path, which for a hub id holds the commit, or a built-in shape
	Unread  []string // keys of the overrides that mean nothing to tacho
	Unknown []string // and those of config.json, but for any that are known to change nothing

	options             Options
	scheme              scheme
	builtIn, overridden bool
}

// Open reads the settings of the model in a folder or under a hub id.
func Open(ctx context.Context, name string, o Options) (*Checkpoint, error) {
	folder, err := OpenFolder(name, o.HubOptions)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Folder: folder, options: o}
	var overrides map[string]any
	if o.Overrides != "" {
		if overrides, err = settings.Parse([]byte(o.Overrides)); err != nil {
			return nil, option.Errorf("{Overrides} %w", err)
		}
	}

	config, origin := builtIn(name), "the built-in shape of "+name
	if c.builtIn = config != nil && o.Dummy && folder.repo != nil && o.Revision == ""; !c.builtIn {
		if config, origin, err = c.readConfigFiles(ctx); err != nil {
			return nil, err
		}
	}
	c.Origin, c.overridden = origin, len(overrides) > 0
	s, overridden := model.Respell(config, overrides)
	if err := c.readConfig(s); err != nil {
		if c.overridden {
			origin += option.Text(" with {Overrides}")
		}
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	if c.Config.Experts != nil {
		c.Config.Experts.Routing = o.Routing
	}
	if o.KeepLayers > 0 {
		c.Config.Keep(o.KeepLayers)
	}
	c.Unread = s.Unread(slices.Values(overridden))
	c.Unknown = model.UnknownKeys(s, c.Unread)
	return c, nil
}

func (c *Checkpoint) readConfig(s settings.Object) (err error) {
	if c.Config, err = model.ReadConfig(s); err != nil {
		return err
	}
	if s.Has("quantization_config") {
		c.scheme = readQuantization(s, c.Config)
	}
	c.Config.Quantization = c.scheme.summary()
	return s.Err()
}

func (c *Checkpoint) readConfigFiles(ctx context.Context) (config map[string]any, path string, err error) {
	if _, err := c.Folder.Fetch(ctx, "config.json"); errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("%s has no config.json; give a model in the format of transformers", c.Folder)
	} else if err != nil {
		return nil, "", err
	}
	if config, path, err = c.readJSON(ctx, "config.json"); err != nil {
		return nil, "", err
	}
	// It is cached beside the config, for a later run that has no network. The run that needs it reports its errors.
	_, _ = c.Folder.Fetch(ctx, generationFile)
	// ModelOpt says that a checkpoint is quantized only in a file of its own.
	quantization, quantPath, err := c.readJSON(ctx, "hf_quant_config.json")
	if quantization != nil {
		config["quantization_config"], path = quantization, quantPath
	}
	return config, path, err
}

// readJSON returns nil for a file that is absent.
func (c *Checkpoint) readJSON(ctx context.Context, file string) (object map[string]any, path string, err error) {
	if path, err = c.Folder.Find(ctx, file); path == "" || err != nil {
		return nil, "", err
	}
	text, err := textfile.Read(path, maxJSONBytes)
	if err != nil {
		return nil, "", err
	}
	if object, err = settings.Parse(text); err != nil {
		// Only now does the encoding matter: every setting that is read is ASCII.
		return nil, "", cmp.Or(modelfile.CheckText(path, text), fmt.Errorf("%s %w", path, err))
	}
	return object, path, nil
}
