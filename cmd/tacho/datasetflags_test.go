package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestDatasetFlagsAreJudged(t *testing.T) {
	mock := httptest.NewServer(http.NotFoundHandler())
	defer mock.Close()
	u, command := newUser(t, "llama"), "bench-serving --base-url "+mock.URL+" "
	for flags, want := range map[string]string{
		"--dataset-name custom":                                           "needs a file",
		"--dataset-name openai --dataset-path f":                          "needs a chat backend",
		"--dataset-name generated-shared-prefix --gsp-num-turns 2":        "--gsp-num-turns 2 needs a chat backend",
		"--dataset-name random --tokenize-prompt --backend vllm-chat":     "takes no token ids",
		"--dataset-name mooncake --mooncake-true --mooncake-num-rounds 2": "true lengths",
		"--dataset-name image --image-resolution 0x5":                     "HEIGHTxWIDTH",
		"--dataset-name random --random-range-ratio 1.5":                  "from 0 to 1",
		"--tokenize-prompt":                                               "sharegpt is sent as text",
		"--sharegpt-output-len 3":                                         "at least 4",
		"--num-prompt 0":                                                  "from 1 to",
	} {
		u.refuses(2, command+flags, want)
	}
	u.run(1, command+"--dataset-name generated-shared-prefix --num-prompt 5 --random-input 8 --dataset-path f").
		says("--num-prompts is ignored", "--random-input-len is ignored", "--dataset-path is ignored")
}
