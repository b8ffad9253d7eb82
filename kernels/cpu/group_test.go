package cpu_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/internal/host"
	"tacho/kernels/optest"
	"tacho/kernels/ref"
)

// eachGroup runs a test on the CPU's group and on the reference's.
func eachGroup(t *testing.T, ranks, threads int, test func(*testing.T, kernels.Group)) {
	for name, open := range map[string]func() (kernels.Group, error){
		"cpu": func() (kernels.Group, error) {
			return cpu.OpenGroup(cpu.Options{Threads: threads, Pin: ranks == 2}, ranks)
		},
		"ref": func() (kernels.Group, error) { return ref.OpenGroup(ref.Options{Threads: threads}, ranks) },
	} {
		t.Run(fmt.Sprintf("%s/ranks=%d/threads=%d", name, ranks, threads), func(t *testing.T) {
			g, err := open()
			must(t, err)
			defer g.Close()
			test(t, g)
		})
	}
}

func TestCollectives(t *testing.T) {
	for _, size := range [][2]int{{1, 1}, {2, 2}, {2, 4}, {3, 1}, {4, 4}} {
		eachGroup(t, size[0], size[1], func(t *testing.T, g kernels.Group) {
			must(t, optest.CheckCollectives(g, kernels.F32, kernels.Options{Timed: true, Poison: true}))
		})
	}
}

// sumOver runs an all_reduce of n elements.
func sumOver(dev kernels.Device, n int) error {
	x, err := dev.Alloc(kernels.F32, 1, n)
	if err != nil {
		return err
	}
	b := kernels.NewBuilder(0, kernels.F32)
	b.AllReduce(x)
	ops, _ := b.Ops()
	if ops, err = kernels.Select(dev, ops, nil); err != nil {
		return err
	}
	p, err := dev.Compile(ops, x, x, kernels.Options{})
	if err != nil {
		return err
	}
	return errors.Join(p.Start(nil), p.Wait(nil), p.Close())
}

func TestNoRankWaitsForOneThatHasFailed(t *testing.T) {
	eachGroup(t, 2, 2, func(t *testing.T, g kernels.Group) {
		cause, waited := errors.New("out of memory"), make(chan error)
		go func() { waited <- sumOver(g.Members()[1], 8) }()
		g.Abort(cause)
		if first, later := <-waited, sumOver(g, 8); !errors.Is(first, cause) || !errors.Is(later, cause) {
			t.Errorf("the ranks end with %v and %v, want %v", first, later, cause)
		}
	})
}

func TestMismatchedCollectivesFail(t *testing.T) {
	eachGroup(t, 2, 2, func(t *testing.T, g kernels.Group) {
		var ranks sync.WaitGroup
		for i, dev := range g.Members() {
			ranks.Go(func() {
				if err := sumOver(dev, 8+i); !errors.Is(err, host.ErrMismatch) {
					t.Errorf("rank %d ends with %v", i, err)
				}
			})
		}
		ranks.Wait()
	})
}

func TestADeviceAloneRefusesCollectives(t *testing.T) {
	alone, err := ref.Open(ref.Options{})
	must(t, err)
	defer alone.Close()
	for _, dev := range []kernels.Device{alone, open(t, 1)} {
		if sumOver(dev, 8) == nil {
			t.Errorf("%s ran an all_reduce", dev.Info().Name)
		}
	}
}

// affinities returns how many cores each thread of this process may use.
func affinities(t *testing.T) (counts []int) {
	threads, err := os.ReadDir("/proc/self/task")
	must(t, err)
	for _, thread := range threads {
		var set unix.CPUSet
		if id, _ := strconv.Atoi(thread.Name()); unix.SchedGetaffinity(id, &set) == nil {
			counts = append(counts, set.Count())
		}
	}
	return counts
}

func TestOnlyTheRanksOwnThreadsStayPinned(t *testing.T) {
	all := slices.Max(affinities(t))
	if all < 2 {
		t.Skip("one core cannot be shared out")
	}
	g, err := cpu.OpenGroup(cpu.Options{Threads: 6, Pin: true}, 2)
	must(t, err)
	defer g.Close()
	must(t, optest.CheckCollectives(g, kernels.F32, kernels.Options{}))
	if pinned := slices.DeleteFunc(affinities(t), func(n int) bool { return n == all }); len(pinned) != 4 {
		t.Errorf("%d threads are pinned, want the two that each rank has besides its caller", len(pinned))
	}
}
