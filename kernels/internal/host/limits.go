package host

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"tacho/kernels"
)

// Describe returns what is known of this machine for a Device of that name.
// If threads is zero it follows the affinity mask and the cgroup's quota.
func Describe(name string, threads int) (kernels.Info, error) {
	sys := system{os.DirFS("/")}
	memory, err := sys.availableMemory()
	return kernels.Info{
		Name:       name,
		Hardware:   cmp.Or(sys.field("proc/cpuinfo", "model name"), runtime.GOARCH),
		Threads:    cmp.Or(threads, sys.usableCPUs(runtime.NumCPU())),
		Memory:     memory,
		CacheBytes: sys.cacheBytes(),
	}, err
}

// A system is the root of a Linux file system.
type system struct{ fs.FS }

// availableMemory returns the least that the machine, or any cgroup above this
// process, has left. File pages count as free, since Linux can drop them.
func (s system) availableMemory() (int64, error) {
	kib, ok := number(s.field("proc/meminfo", "MemAvailable"))
	if !ok {
		return 0, errors.New("/proc/meminfo does not give MemAvailable, so the free memory is unknown; mount /proc")
	}
	available := kib << 10
	for _, dir := range s.cgroups("memory") {
		for _, v := range []struct{ limit, used, statPrefix string }{
			{"memory.max", "memory.current", ""},
			{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
		} {
			limit, ok := number(s.text(dir, v.limit))
			if !ok {
				continue
			}
			used, _ := number(s.text(dir, v.used))
			for _, key := range []string{"active_file", "inactive_file"} {
				files, _ := number(s.field(path.Join(dir, "memory.stat"), v.statPrefix+key))
				used -= files
			}
			available = min(available, max(limit-max(used, 0), 0))
		}
	}
	return available, nil
}

// cacheBytes adds up the caches of the last level, each once however many processors share it.
func (s system) cacheBytes() (total int64) {
	caches, _ := fs.Glob(s, "sys/devices/system/cpu/cpu[0-9]*/cache/index[0-9]")
	last, seen := int64(0), map[string]bool{}
	for _, dir := range caches {
		level, _ := number(s.text(dir, "level"))
		if level > last {
			last, total, seen = level, 0, map[string]bool{}
		}
		if sharers := s.text(dir, "shared_cpu_list"); level == last && !seen[sharers] {
			kib, _ := number(strings.TrimSuffix(s.text(dir, "size"), "K"))
			total, seen[sharers] = total+kib<<10, true
		}
	}
	return total
}

// usableCPUs lowers cpus to the whole processors that the cgroups' quotas pay
// for. Spinning threads beyond those would be throttled in mid-step.
func (s system) usableCPUs(cpus int) int {
	for _, dir := range s.cgroups("cpu") {
		quota, period, ok := strings.Cut(s.text(dir, "cpu.max"), " ")
		if !ok {
			quota, period = s.text(dir, "cpu.cfs_quota_us"), s.text(dir, "cpu.cfs_period_us")
		}
		q, _ := number(quota)
		p, _ := number(period)
		if q > 0 && p > 0 {
			cpus = min(cpus, max(int(q/p), 1))
		}
	}
	return cpus
}

// cgroups returns the folders of this process's cgroups and of their
// ancestors, for version 2 and for the given controller of version 1.
func (s system) cgroups(controller string) (dirs []string) {
	for line := range strings.Lines(s.text("proc/self", "cgroup")) {
		f := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(f) < 3 || f[1] != "" && !slices.Contains(strings.Split(f[1], ","), controller) {
			continue
		}
		root := "sys/fs/cgroup"
		if f[1] != "" {
			root += "/" + controller
		}
		for group := path.Clean("/" + f[2]); group != "/"; group = path.Dir(group) {
			dirs = append(dirs, root+group)
		}
		dirs = append(dirs, root)
	}
	return dirs
}

// text returns a file's contents, or nothing if this system lacks it.
func (s system) text(name ...string) string {
	b, _ := fs.ReadFile(s, path.Join(name...))
	return strings.TrimSpace(string(b))
}

// field returns what follows key on the first line that starts with it.
func (s system) field(name, key string) string {
	for line := range strings.Lines(s.text(name)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(value, ": \t\n")
		}
	}
	return ""
}

func number(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	return n, err == nil
}
