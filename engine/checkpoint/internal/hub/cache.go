package hub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const lockPoll = 50 * time.Millisecond

// A cache is one repo's share of the folder that huggingface_hub lays out:
//
//	models--OWNER--NAME/
//	    blobs/ETAG              content; ETAG.incomplete while it downloads
//	    snapshots/COMMIT/FILE   a relative link to a blob
//	    refs/REVISION           the commit that a branch or tag last stood for
//	    .no_exist/COMMIT/FILE   empty; the commit has no such file
//	    trees/COMMIT.json       all files of the commit; only Python writes it
//	.locks/models--OWNER--NAME/ETAG.lock
//
// A dataset's folders start with "datasets" in place of "models".
//
// Entries appear whole, by rename, so readers take no lock and write nothing.
type cache struct{ root, dir, locks string }

func newCache(root, kind, id string) cache {
	folder := kind + "--" + strings.ReplaceAll(id, "/", "--")
	return cache{root, filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

func (c cache) blobPath(etag string) string {
	return filepath.Join(c.dir, "blobs", etag)
}

func (c cache) snapshotPath(commit, name string) string {
	return filepath.Join(c.dir, "snapshots", commit, name)
}

func (c cache) missingPath(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

func (c cache) refPath(revision string) string {
	return filepath.Join(c.dir, "refs", revision)
}

// find describes a cached file, or returns errMissing or ErrNotCached.
func (c cache) find(commit, name string) (file, error) {
	if commit == "" {
		return file{}, ErrNotCached
	}
	if size := fileSize(c.snapshotPath(commit, name)); size >= 0 {
		return file{name: name, commit: commit, size: size}, nil
	}
	if fileSize(c.missingPath(commit, name)) >= 0 || c.treeOmits(commit, name) {
		return file{}, errMissing
	}
	return file{}, ErrNotCached
}

// knows reports whether the cache holds the file or a record of its absence.
func (c cache) knows(commit, name string) bool {
	_, err := c.find(commit, name)
	return !errors.Is(err, ErrNotCached)
}

// treeOmits reports whether a listing of the commit exists and lacks name.
// Downloading a whole repo leaves one, and leaves nothing in .no_exist.
func (c cache) treeOmits(commit, name string) bool {
	var tree struct {
		Version int                 `json:"format_version"`
		Files   map[string]struct{} `json:"files"`
	}
	data, err := os.ReadFile(filepath.Join(c.dir, "trees", commit+".json"))
	if err != nil || json.Unmarshal(data, &tree) != nil || tree.Version != 1 || len(tree.Files) == 0 {
		return false
	}
	_, listed := tree.Files[name]
	return !listed
}

// markMissing records that f's commit lacks it. A failure only costs a later request.
func (c cache) markMissing(f file) {
	_ = c.publish(c.missingPath(f.commit, f.name), func(temp string) error { return os.WriteFile(temp, nil, 0o666) })
}

// ref returns the commit that revision last stood for, or "".
func (c cache) ref(revision string) string {
	data, _ := os.ReadFile(c.refPath(revision))
	if commit := strings.TrimSpace(string(data)); plainName.MatchString(commit) {
		return commit
	}
	return ""
}

func (c cache) setRef(revision, commit string) error {
	if c.ref(revision) == commit {
		return nil
	}
	// Python's cache scan rejects a ref without a snapshot folder.
	if err := os.MkdirAll(c.snapshotPath(commit, ""), 0o777); err != nil {
		return err
	}
	return c.publish(c.refPath(revision), func(temp string) error { return os.WriteFile(temp, []byte(commit), 0o666) })
}

// link puts f's blob into its snapshot.
func (c cache) link(f file) error {
	path := c.snapshotPath(f.commit, f.name)
	target, err := filepath.Rel(filepath.Dir(path), c.blobPath(f.etag))
	if err != nil {
		return err
	}
	return c.publish(path, func(temp string) error { return os.Symlink(target, temp) })
}

// lock takes the right to write a blob. It calls waiting if another holds it.
func (c cache) lock(ctx context.Context, etag string, waiting func()) (*flock.Flock, error) {
	if err := os.MkdirAll(c.locks, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.locks, etag+".lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o664))
	locked, err := lock.TryLock()
	switch {
	case errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK):
		return lock, nil // some network file systems have no locks; see partial
	case err == nil && !locked:
		waiting()
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	return lock, err
}

// publish replaces path in one step with the entry that create makes at temp.
// That lies outside refs and snapshots, where Python would take what a killed
// process left for a revision or a file.
func (c cache) publish(path string, create func(temp string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := filepath.Join(c.dir, rand.Text()+".tmp")
	err := create(temp)
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// fileSize returns the size of the regular file at path, or -1 if there is none.
func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return -1
	}
	return info.Size()
}
