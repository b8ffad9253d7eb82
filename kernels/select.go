package kernels

import (
	"fmt"
	"slices"
	"strings"

	"tacho/internal/option"
)

// Names with a meaning of their own in [Select].
const (
	// Plain is the variant of every op that fits every shape and type. For a
	// fused op it is the plain variants of the parts.
	Plain = "plain"
	// Unfused is the variant of every fused op that runs its parts.
	Unfused = "unfused"
	// AllOps, forced to a variant, gives that to each op that it fits and
	// Plain to the others.
	AllOps = "all"
)

// Select returns the ops that dev runs for ops, each with its Variant set: the
// one that forced has for its name, else the first of preferred that fits, else dev's [Choice],
// else the best that fits and is not OnRequest. A fused op gives way to its parts
// if no variant fits it, if one of the parts is forced, or if only a part has a preferred variant.
func Select(dev Device, ops []Op, forced map[string]string, preferred ...string) ([]Op, error) {
	s := selection{dev: dev, forced: forced, preferred: preferred, selected: make([]Op, 0, 2*len(ops))}
	for i := range ops {
		if err := s.add(&ops[i], ops[i].Def); err != nil {
			return nil, err
		}
	}
	return s.selected, nil
}

type selection struct {
	dev       Device
	forced    map[string]string
	preferred []string

	choices  Memo[choice]
	selected []Op
}

type choice struct {
	Variant
	setting Setting
	err     error
}

func (s *selection) add(op *Op, within *Def) error {
	c := s.choices.Of(op, func() (c choice) {
		variants, tuned := s.dev.Variants(*op), Chosen(s.dev, *op)
		if c.Name, c.err = s.choose(*op, variants, tuned.Variant); c.Name == tuned.Variant {
			c.setting = tuned.Setting
		}
		if i := slices.IndexFunc(variants, func(v Variant) bool { return v.Name == c.Name }); i >= 0 {
			c.Variant = variants[i]
		}
		return c
	})
	switch {
	case c.err != nil:
		return fmt.Errorf("compile %v on %s: %w", op, s.dev.Info().Name, c.err)
	case op.Def.Fused() && c.Name == Plain:
		parts, err := Select(s.dev, op.Parts, map[string]string{AllOps: Plain})
		for _, part := range parts {
			part.Within = within
			s.selected = append(s.selected, part)
		}
		return err
	case op.Def.Fused() && c.Name == Unfused:
		for i := range op.Parts {
			if err := s.add(&op.Parts[i], within); err != nil {
				return err
			}
		}
		return nil
	}
	selected := *op
	selected.Within, selected.Variant, selected.Setting, selected.Rounds, selected.Saves = within, c.Name, c.setting, c.Rounds, c.Saves
	s.selected = append(s.selected, selected)
	return nil
}

func (s *selection) choose(op Op, variants []Variant, tuned string) (string, error) {
	dev, forced, preferred := s.dev, s.forced, s.preferred
	want, isForced := forced[op.Def.Name]
	problem := "does not exist"
	var fit, reasons []string
	for _, v := range variants {
		if v.Unsupported == "" {
			fit = append(fit, v.Name)
			continue
		}
		if reasons = append(reasons, v.Name+" "+v.Unsupported); v.Name == want {
			problem = v.Unsupported
		}
	}
	fallback := Plain
	if op.Def.Fused() {
		fit, fallback = append(fit, Unfused, Plain), Unfused
	}

	all, allForced := forced[AllOps]
	allForced = allForced && !op.Def.Collective()
	liked := slices.IndexFunc(preferred, func(name string) bool { return slices.Contains(fit, name) })
	switch {
	case len(fit) == 0:
		return "", fmt.Errorf("no variant fits %v: %s", op.Out, strings.Join(reasons, "; "))
	case isForced && !slices.Contains(fit, want):
		return "", option.Errorf("variant %q %s; variants that fit: %s (use {Kernels} %s=%s)",
			want, problem, strings.Join(fit, ", "), op.Def.Name, fit[0])
	case isForced:
		return want, nil
	case hasPart(op, func(part Op) bool { return forced[part.Def.Name] != "" }):
		return Unfused, nil
	case liked >= 0:
		return preferred[liked], nil
	case preferred != nil && hasPart(op, func(part Op) bool { return fitsOneOf(dev, part, preferred) }):
		return Unfused, nil
	case allForced && slices.Contains(fit, all):
		return all, nil
	case allForced && all != Unfused:
		return fallback, nil
	case tuned != "":
		return tuned, nil
	}
	for _, v := range variants {
		if v.Unsupported == "" && !v.OnRequest && !IsFile(dev, v.Name) {
			return v.Name, nil
		}
	}
	if op.Def.Fused() {
		return Unfused, nil
	}
	return "", fmt.Errorf("no built-in variant fits %v: %s", op.Out, strings.Join(reasons, "; "))
}

func hasPart(op Op, such func(Op) bool) bool {
	return slices.ContainsFunc(op.Parts, func(part Op) bool { return such(part) || hasPart(part, such) })
}

func fitsOneOf(dev Device, op Op, names []string) bool {
	return slices.ContainsFunc(dev.Variants(op), func(v Variant) bool { return v.Unsupported == "" && slices.Contains(names, v.Name) })
}
