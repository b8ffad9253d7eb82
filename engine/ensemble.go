package engine

import (
	"errors"
	"time"

	"tacho/kernels"
)

// An ensemble is the programs of a step on several ranks, run as one. All get
// the same input and make the same output, so the first speaks for the others.
type ensemble struct {
	crew     *crew
	programs []kernels.Program
	in       []byte // a copy for the other ranks, which may start late
	play     job    // made once, so that a step allocates nothing
}

// join returns one Program for those of all the ranks in this process.
func join(c *crew, programs []kernels.Program) kernels.Program {
	if c.dev.Info().Ranks <= 1 {
		return programs[0]
	}
	e := &ensemble{crew: c, programs: programs}
	e.play = func(i int) error {
		if err := programs[i].Start(e.in); err != nil {
			return err
		}
		return programs[i].Wait(nil)
	}
	return e
}

func (e *ensemble) Start(in []byte) error {
	e.in = append(e.in[:0], in...)
	e.crew.begin(e.play)
	if err := e.programs[0].Start(in); err != nil {
		return e.crew.end(err)
	}
	return nil
}

func (e *ensemble) Wait(out []byte) error { return e.crew.end(e.programs[0].Wait(out)) }

func (e *ensemble) Trace() []kernels.Span { return e.programs[0].Trace() }

func (e *ensemble) DeviceTime() (longest time.Duration) {
	for _, p := range e.programs {
		longest = max(longest, p.DeviceTime())
	}
	return longest
}

func (e *ensemble) Close() error { return closeAll(e.programs) }

func closeAll(programs []kernels.Program) (err error) {
	for _, p := range programs {
		if p != nil {
			err = errors.Join(err, p.Close())
		}
	}
	return err
}
