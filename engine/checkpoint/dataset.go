package checkpoint

import (
	"context"

	"tacho/engine/checkpoint/internal/hub"
)

// A DatasetFile is one file of a dataset on the hub.
type DatasetFile struct{ Repo, Name string }

// Fetch returns the file's path, after downloading it if need be.
func (f DatasetFile) Fetch(ctx context.Context, o HubOptions) (string, error) {
	repo, err := hub.OpenDataset(f.Repo, hub.Options(o))
	if err != nil {
		return "", err
	}
	return repo.Fetch(ctx, f.Name)
}

// Cached returns the file's path if it has been downloaded, by tacho or by
// Python, and else "". It does not use the network.
func (f DatasetFile) Cached(o HubOptions) string {
	repo, err := hub.OpenDataset(f.Repo, hub.Options(o))
	if err != nil {
		return "" // there is no cache to look in
	}
	return repo.Cached(f.Name)
}
