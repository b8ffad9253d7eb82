//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	sources "tacho/csrc/cuda"
	"tacho/kernels"
	"tacho/kernels/cuda/internal/cublaslt"
	"tacho/kernels/cuda/internal/decl"
	"tacho/kernels/internal/abi"
)

// library is the one variant that has no file: cuBLASLt.
var library = &decl.Variant{Name: "cublaslt", Ops: []string{"matmul", "matmul_add"}, Rank: 30}

// builtIn returns each op's variants, best first.
var builtIn = sync.OnceValues(func() (map[string][]*decl.Variant, error) {
	all := []*decl.Variant{library}
	files, _ := fs.Glob(sources.Sources, "*.cu")
	for _, file := range files {
		text, _ := sources.Sources.ReadFile(file)
		v, err := decl.Parse(file, string(text))
		if err != nil {
			return nil, err
		}
		if v != nil {
			all = append(all, v)
		}
	}
	slices.SortStableFunc(all, func(a, b *decl.Variant) int { return cmp.Compare(b.Rank, a.Rank) })
	byOp := map[string][]*decl.Variant{}
	for _, v := range all {
		for _, op := range v.Ops {
			byOp[op] = append(byOp[op], v)
		}
	}
	return byOp, nil
})

// A plan is how a variant runs an op: by its launches, or else as a product of the library's.
type plan struct {
	decl.Plan
	product *cublaslt.Product
	file    *file // nil for a built-in variant
}

// code names what a plan runs. Plans of one code differ only in their sizes.
func (p plan) code(op kernels.Op) string {
	if p.product != nil {
		return fmt.Sprintf("cublaslt_%s_%v_to_%v_bias_%v", op.Def.Name, op.In[0].Type, op.Out[0].Type, op.In[2].Present())
	}
	var names []string
	for _, l := range p.Launches {
		names = append(names, l.Kernel)
	}
	return strings.Join(names, "+")
}

func (d *device) plan(op kernels.Op, variant string) (p plan) {
	variants := d.variants[op.Def.Name]
	i := slices.IndexFunc(variants, func(v *decl.Variant) bool { return v.Name == variant })
	if at := d.fileOf(variant); at >= 0 && slices.Contains(d.files[at].Ops, op.Def.Name) {
		p.file = d.files[at]
	}
	switch p.Misfit = abi.Misfit(op); {
	case p.Misfit != "":
	case p.file != nil:
		p.Plan = p.file.variant.Plan(op, d.target)
	case i < 0:
		p.Misfit = "does not exist"
	case variants[i] != library:
		p.Plan = variants[i].Plan(op, d.target)
	case d.library == nil:
		p.Misfit = fmt.Sprintf("needs its library (%v)", d.libraryErr)
	default:
		if err := d.do(func() (err error) {
			p.product, err = d.library.Plan(op)
			return err
		}); err != nil {
			p.Misfit = err.Error()
		}
	}
	return p
}

func (d *device) Variants(op kernels.Op) (all []kernels.Variant) {
	for _, v := range d.variants[op.Def.Name] {
		p := d.plan(op, v.Name)
		if p.Misfit == "" {
			p.Misfit = d.checkVariant(op, v.Name, p)
		}
		all = append(all, kernels.Variant{Name: v.Name, Misfit: p.Misfit})
	}
	for _, f := range d.files {
		if slices.Contains(f.Ops, op.Def.Name) {
			all = append(all, kernels.Variant{Name: f.Variant, Misfit: d.plan(op, f.Variant).Misfit})
		}
	}
	return all
}
