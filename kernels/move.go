package kernels

import "gonum.org/v1/gonum/floats"

// Copy records y = x, converted to y's type.
func (b *Builder) Copy(y, x Tensor) { b.Record(copyOp, []Tensor{y, x}) }

var copyOp = define("copy(x[rows,n]) y[rows,n]", Def{
	reference: func(c call) {
		y, x := c.out[0], c.in[0]
		c.each(y.Shape[0], func(r int) { y.setRow(x.row(r), r) })
	},
})

// Add records y = a + x. y may be either input.
func (b *Builder) Add(y, a, x Tensor) { b.Record(add, []Tensor{y, a, x}) }

var add = define("add(a[rows,n] b[rows,n]) y[rows,n]", Def{
	fed: 1,
	reference: func(c call) {
		y, a, b := c.out[0], c.in[0], c.in[1]
		c.each(y.Shape[0], func(r int) {
			sum := a.row(r)
			floats.Add(sum, b.row(r))
			y.setRow(sum, r)
		})
	},
})

// Scale records y = factor·x.
func (b *Builder) Scale(y, x Tensor, factor float64) { b.Record(scale, []Tensor{y, x}, factor) }

var scale = define("scale(x[rows,n]; factor) y[rows,n]", Def{
	reference: func(c call) {
		y, x, factor := c.out[0], c.in[0], c.attr[0]
		c.each(y.Shape[0], func(r int) {
			row := x.row(r)
			floats.Scale(factor, row)
			y.setRow(row, r)
		})
	},
})

// Gather records y[r] = x[index[r]].
func (b *Builder) Gather(y, x, index Tensor) { b.Record(gather, []Tensor{y, x, index}) }

// Embed records y[r] = table[index[r]]. It is not a [Builder.Gather], since a
// Device lays out weights as it likes.
func (b *Builder) Embed(y Tensor, table Weight, index Tensor) {
	b.Record(embed, []Tensor{y, table.Data, index})
}

var (
	gather = define("gather(*x[entries,n] index[rows]) y[rows,n]", lookup)
	embed  = define("embed(*@table[entries,n] index[rows]) y[rows,n]", lookup)
)

var lookup = Def{
	cost: func(d dims, _ []Extent) work { return work{touched: d["rows"]} },
	reference: func(c call) {
		y, table, index := c.out[0], c.in[0], c.in[1]
		c.each(y.Shape[0], func(r int) { y.setRow(table.row(index.at(r)), r) })
	},
}

// EmbedPart is [Builder.Embed] with the part of a table that starts at token first. Tokens that it lacks get zeros.
func (b *Builder) EmbedPart(y Tensor, table Weight, tokens Tensor, first int) {
	b.Record(embedPart, []Tensor{y, table.Data, tokens}, float64(first))
}

var embedPart = define("embed_part(*@table[entries,n] tokens[rows]; first:count) y[rows,n]", Def{
	cost: lookup.cost,
	reference: func(c call) {
		y, table, tokens := c.out[0], c.in[0], c.in[1]
		c.each(y.Shape[0], func(r int) {
			if entry := tokens.at(r) - int(c.attr[0]); entry >= 0 && entry < table.Shape[0] {
				y.setRow(table.row(entry), r)
			} else {
				y.setRow(make([]float64, y.Shape[1]), r)
			}
		})
	},
})
