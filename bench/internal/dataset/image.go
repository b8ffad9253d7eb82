package dataset

import (
	"fmt"
	"image"
	"strconv"
	"strings"
)

const maxImageSide = 16384

var resolutions = map[string]image.Point{"4k": {3840, 2160}, "1080p": {1920, 1080}, "720p": {1280, 720}, "360p": {640, 360}}

// Size reads the resolution, which is a name such as 720p, or HEIGHTxWIDTH.
func (i Image) Size() (image.Point, error) {
	text := strings.ToLower(strings.TrimSpace(i.Resolution))
	if size, ok := resolutions[text]; ok {
		return size, nil
	}
	h, w, _ := strings.Cut(text, "x")
	height, _ := strconv.Atoi(h)
	width, _ := strconv.Atoi(w)
	if min(height, width) < 1 || max(height, width) > maxImageSide {
		return image.Point{}, fmt.Errorf("it must be 4k, 1080p, 720p, 360p, or HEIGHTxWIDTH with each from 1 to %d", maxImageSide)
	}
	return image.Pt(width, height), nil
}
