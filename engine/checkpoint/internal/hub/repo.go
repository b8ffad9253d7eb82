// Package hub downloads the files of a model or dataset from the Hugging Face hub.
//
// It keeps them in the cache of Python's huggingface_hub and reads the same
// environment variables, so either client finds what the other fetched. It
// does not list repos or know what their files mean. All files of a Repo
// come from one commit, and none enters the cache before it is checked.
//
// A Repo is safe for concurrent use, and processes may share a cache.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/semaphore"
)

// Options choose what a [Repo] downloads, and where to.
type Options struct {
	Revision string    // branch, tag or commit; empty means main
	CacheDir string    // overrides the environment's cache folder
	Progress io.Writer // takes download progress and warnings; nil is silent
}

// The kinds of repo, as the cache names them.
const (
	models   = "models"
	datasets = "datasets"
)

// A Repo is one revision of a repo.
type Repo struct {
	id, revision string
	cache        cache
	client       *client
	report       *reporter

	turn      *semaphore.Weighted // guards the rest; a mutex whose wait can be cancelled
	commit    string              // what revision stands for; empty until the first answer
	confirmed bool                // the hub has shown that it has commit
	down      error               // why the hub is no longer asked
	described map[string]file     // the hub's answers so far, by file name
}

// A file is one file of a repo at one commit.
type file struct {
	name, commit string
	size         int64
	etag         string // names the content; empty when the cache, not the hub, described it
}

// Open checks id, o and the environment. It does not use the network.
func Open(id string, o Options) (*Repo, error) { return open(models, id, o) }

// OpenDataset is [Open] for the repo of a dataset.
func OpenDataset(id string, o Options) (*Repo, error) { return open(datasets, id, o) }

func open(kind, id string, o Options) (*Repo, error) {
	revision := cmp.Or(o.Revision, "main")
	if !IsID(id) {
		return nil, fmt.Errorf("%q is not a hub repo id; an id looks like Qwen/Qwen3-0.6B", id)
	}
	if !isRelativePath(revision) {
		return nil, fmt.Errorf("open %s: %q is not a revision; name a branch, a tag or a commit", id, revision)
	}
	report := newReporter(o.Progress)
	env, err := readSettings(o.CacheDir, report)
	if err != nil {
		return nil, fmt.Errorf("open %s: %s", id, err.Error())
	}

	address := strings.TrimPrefix(kind+"/"+id, models+"/") // models lie at the hub's root
	r := &Repo{
		id:        id,
		revision:  revision,
		cache:     newCache(env.cacheDir, kind, id),
		client:    newClient(env, address),
		report:    report,
		turn:      semaphore.NewWeighted(1),
		described: map[string]file{},
	}
	if commitHash.MatchString(revision) {
		r.commit = revision
	}
	if env.offline != "" {
		r.commit = cmp.Or(r.commit, r.cache.ref(revision))
		r.down = fmt.Errorf("%s forbids downloads; unset it for one run", env.offline)
	}
	return r, nil
}

// Fetch returns the path of the named file in the snapshot folder, and
// downloads the file if need be. The error matches [io/fs.ErrNotExist] only
// when the repo lacks the file, and [ErrNotCached] when there is no telling.
func (r *Repo) Fetch(ctx context.Context, name string) (path string, err error) {
	f, err := r.locate(ctx, name)
	if err == nil && f.etag != "" {
		err = r.install(ctx, f)
	}
	if err != nil {
		return "", r.explain(ctx, name, err)
	}
	return r.cache.snapshotPath(f.commit, name), nil
}

// Cached returns the path of the named file if the cache holds it, as of the
// revision's last known commit, and else "". It does not use the network.
func (r *Repo) Cached(name string) string {
	f, err := r.cache.find(cmp.Or(r.cache.ref(r.revision), r.revision), name)
	if err != nil {
		return ""
	}
	return r.cache.snapshotPath(f.commit, name)
}

// explain turns the cause of a failure into the error that callers see.
func (r *Repo) explain(ctx context.Context, name string, cause error) error {
	switch {
	case ctx.Err() != nil:
		cause = ctx.Err()
	case errors.Is(cause, errMissing):
	case errors.Is(cause, ErrNotCached):
	default:
		// Only the text: a missing local folder must not pass for a file that the repo lacks.
		cause = errors.New(cause.Error())
	}
	return fmt.Errorf("fetch %q from %s at %s: %w", name, r.id, r.revision, cause)
}
