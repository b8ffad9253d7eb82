package hub

import (
	"fmt"
	"io"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"tacho/internal/progress"
)

// largeFile is the size from which a download is worth reporting.
const largeFile = 10_000_000

// A reporter shows warnings and, on a terminal, a bar for each download. It is
// safe for concurrent use.
type reporter struct {
	out      io.Writer
	terminal bool

	mu      sync.Mutex
	display *mpb.Progress // owns out while any bar is active
	active  int
}

func newReporter(out io.Writer) *reporter {
	if out == nil {
		out = io.Discard
	}
	return &reporter{out: out, terminal: progress.IsTerminal(out)}
}

// printf prints a line, above any bars.
func (r *reporter) printf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	out := r.out
	if r.display != nil {
		out = r.display
	}
	fmt.Fprintln(out, fmt.Sprintf(format, args...))
}

// start reports a download that has done of its total bytes already.
func (r *reporter) start(label string, done, total int64) downloadBar {
	if !r.terminal || total < largeFile || done >= total {
		return downloadBar{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.display == nil {
		r.display = mpb.New(mpb.WithOutput(r.out), mpb.WithAutoRefresh(), mpb.PopCompletedMode())
	}
	bar, err := r.display.Add(total, mpb.BarStyle().Build(),
		mpb.PrependDecorators(decor.Name(label)),
		mpb.AppendDecorators(decor.Counters(decor.SizeB1000(0), "% .1f / % .1f "), decor.Elapsed(decor.ET_STYLE_GO)))
	if err != nil {
		return downloadBar{} // the terminal is gone, which is no reason to stop downloading
	}
	r.active++
	bar.SetCurrent(done)
	return downloadBar{r, bar}
}

// A downloadBar is that of one file. Its zero value shows nothing.
type downloadBar struct {
	owner *reporter
	bar   *mpb.Bar
}

func (p downloadBar) set(done int64) {
	if p.bar != nil {
		p.bar.SetCurrent(done)
	}
}

// stop ends the bar, complete or not. The last one gives the terminal back.
func (p downloadBar) stop() {
	if p.bar == nil {
		return
	}
	p.bar.Abort(false)
	r := p.owner
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active--; r.active == 0 {
		r.display.Wait()
		r.display = nil
	}
}
