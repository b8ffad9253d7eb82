package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tacho/bench"
	"tacho/bench/serverbatch"
	"tacho/engine/checkpoint"
)

type serverBatchFlags struct {
	serverbatch.Options
	server   *serverFlags
	ofServer *pflag.FlagSet

	backend             string
	profile             serverbatch.Profile
	profiled, noSummary bool
}

func benchServerCommand() *cobra.Command {
	f := &serverBatchFlags{backend: "sglang", ofServer: pflag.NewFlagSet("", pflag.ContinueOnError), Options: serverbatch.Options{
		Dataset: bench.Dataset{Name: "random", Seed: 42}, StreamInterval: 1, ResultFile: "result.jsonl", Out: os.Stdout, Log: os.Stderr,
	}}
	cmd := &cobra.Command{
		Use:     "bench-server",
		Aliases: []string{"bench_one_batch_server"},
		Short:   "Time whole batches through a server",
		Long: "Time whole batches through a server, each as one streaming request.\n\n" +
			"It takes the command lines of sglang.bench_one_batch_server. Without --base-url it launches `tacho serve`,\n" +
			"whose flags it takes too. A key in OPENAI_API_KEY or API_KEY is sent with every call.",
		Example: "  tacho bench-server --model-path meta-llama/Llama-3.2-1B --load-format dummy --batch 1 8 --input-len 256 --show-report\n" +
			"  tacho bench-server --base-url http://gpu1:30000 --batch 16 --cache-hit-rate 0.5",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	f.addCases(flags)
	f.addOutput(flags)
	usual(flags)
	last(flags, "input-len-step-percentage")
	flags.Var(positive(&f.HourlyPrice), "hourly-price",
		"dollars for one device, in the report's costs (default: 4 for a Blackwell, else 2)")
	f.server = addServerFlags(f.ofServer)
	f.server.flags, flags.SortFlags = flags, false
	flags.AddFlagSet(f.ofServer)
	return cmd
}

func (f *serverBatchFlags) addCases(flags *pflag.FlagSet) {
	d := &f.Dataset
	flags.StringVar(&f.BaseURL, "base-url", "", "the server's root (default: launch one)")
	flags.Var(choice(&f.backend, "sglang", "vllm"), "backend", "sglang or vllm")
	flags.Var(sizes(&f.BatchSizes, maxBatchSize), "batch-size", "prompts in a request (default 1)")
	flags.Var(sizes(&f.InputLens, maxLength), "input-len", "tokens in each prompt (default 1024)")
	flags.Var(sizes(&f.OutputLens, maxLength), "output-len", "tokens to generate for each (default 16)")
	flags.Var(notNegative(&f.Temperature), "temperature", "of sampling; 0 is greedy")
	flags.BoolVar(&f.Logprobs, "return-logprob", false, "ask for log-probabilities too")
	flags.Var(atLeast(&f.StreamInterval, 1), "client-stream-interval", "tokens in each chunk that is asked for")
	flags.BoolVar(&f.ParallelBatch, "parallel-batch", false, `add "parallel_batch": true to the request`)
	flags.BoolVar(&f.SkipWarmup, "skip-warmup", false, "run no untimed cases first")
	flags.Var(share(&f.CacheHitRate), "cache-hit-rate", "the share of each prompt to put in the prefix cache beforehand")
	flags.Var(seed(&d.Seed), "seed", "of the prompts")
	flags.Var(choice(&d.Name, "random", "mmmu", sharedPrefixes), "dataset-name", "random, mmmu or "+sharedPrefixes)
	flags.Var(path(&d.Path), "dataset-path", "a ShareGPT file for random, or a Parquet file for mmmu")
	d.SharedPrefix.Groups = 1
	addPrefixShapeFlags(flags, d)
	flags.Float64("input-len-step-percentage", 0, "")
	flags.Lookup("input-len-step-percentage").Hidden = true
}

func (f *serverBatchFlags) addOutput(flags *pflag.FlagSet) {
	flags.StringVar(&f.RunName, "run-name", "default", "a label for each result row")
	flags.Var(path(&f.ResultFile), "result-filename", "rows are appended to it; empty for none")
	flags.Var(path(&f.ArrayFile), "pydantic-result-filename", "also write all results to it, as one JSON array")
	flags.Var(argList{headerList{&f.ServerArgs}}, "server-args-for-metrics", "words to store in that array as server_args")
	flags.BoolVar(&f.ShowReport, "show-report", false, "end with a Markdown table")
	flags.BoolVar(&f.noSummary, "no-append-to-github-summary", false, "keep that table out of GITHUB_STEP_SUMMARY")
	p := &f.profile
	p.Steps, p.Activities = 5, []string{"CPU", "GPU"}
	flags.BoolVar(&f.profiled, "profile", false, "run each case again, traced by the server")
	flags.Var(atLeast(&p.Steps, 1), "profile-steps", "steps in each trace")
	flags.BoolVar(&p.ByStage, "profile-by-stage", false, "trace prefill and decode apart")
	flags.StringVar(&p.Prefix, "profile-prefix", "", "the start of each trace file's name")
	flags.Var(path(&p.OutputDir), "profile-output-dir", "where each case gets a folder of traces (default: SGLANG_TORCH_PROFILER_DIR, or /tmp)")
}

func (f *serverBatchFlags) run(cmd *cobra.Command) (err error) {
	if err := checkSweep(f.BatchSizes, f.InputLens, f.OutputLens); err != nil {
		return err
	}
	s := f.server
	f.VLLM, f.Model, f.Tokenizer, f.Warnf, f.Infof = f.backend == "vllm", s.model, s.tokenizer, s.log.warnf, s.log.infof
	s.hub.Progress = s.log.progress()
	f.Dataset.Hub = checkpoint.HubOptions{CacheDir: s.hub.CacheDir, Progress: s.hub.Progress}
	f.LoadTokenizer = s.openTokenizer
	if f.profiled {
		if f.Profile = &f.profile; f.profile.OutputDir == "" {
			if f.profile.OutputDir, err = defaultTraceDir(); err != nil {
				return err
			}
		}
	}
	if inSGLangsCI() && f.ShowReport && !f.noSummary {
		f.SummaryFile = os.Getenv("GITHUB_STEP_SUMMARY")
	}
	if f.BaseURL == "" {
		err = f.planLaunch(cmd)
	} else {
		err = f.useRunningServer()
	}
	if err != nil {
		return err
	}
	f.noteIgnored()
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	outliveReader()
	return serverbatch.Run(ctx, f.Options)
}

// planLaunch makes the command line of a server from the flags that are its own.
func (f *serverBatchFlags) planLaunch(cmd *cobra.Command) error {
	s := f.server
	if s.model == "" {
		return usagef("--model-path is required to launch a server; or name a running one with --base-url")
	}
	// The server notes the flags that it ignores.
	if err := cmp.Or(s.settleKey(), s.foreign.judge(s.flags, "error", s.ranks.Ranks)); err != nil {
		return err
	}
	line, err := parseLine(cmd.Root(), os.Args[1:])
	if err != nil {
		return err
	}
	args := slices.DeleteFunc(line.flags, func(word string) bool {
		name, _, _ := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		return f.ofServer.Lookup(name) == nil || name == "api-key"
	})
	if largest := slices.Max(append([]int{1}, f.BatchSizes...)); largest > serverBatch && s.options.MaxSeqs == 0 {
		args = append(args, fmt.Sprint("--max-running-requests=", largest))
	}
	if f.profiled {
		dir, err := filepath.Abs(f.profile.OutputDir)
		if err != nil {
			return err
		}
		args = append(args, "--allow-trace-dir="+dir)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	f.Launch = exec.Command(self, append([]string{"serve", "--enable-metrics"}, args...)...)
	f.APIKey, f.Launch.Env = s.apiKey, append(os.Environ(), apiKeyVariable+"="+s.apiKey)
	return nil
}

func (f *serverBatchFlags) useRunningServer() error {
	if err := serverbatch.CheckURL(f.BaseURL); err != nil {
		return usagef("--base-url: %w", err)
	}
	if f.server.flags.Changed("api-key") {
		if err := f.server.settleKey(); err != nil {
			return err
		}
		f.APIKey = f.server.apiKey
	}
	ofClient := []string{"model-path", "tokenizer-path", "download-dir", "revision", "log-level", "api-key"}
	f.ofServer.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(ofClient, flag.Name) {
			f.server.ignore("--base-url names a server that is already running", flag.Name)
		}
	})
	return nil
}

func (f *serverBatchFlags) noteIgnored() {
	ignore := f.server.ignore
	ignore("SGLang's benchmark never used it either", "input-len-step-percentage")
	if f.Dataset.Name == sharedPrefixes {
		ignore("shared prefixes are made up, with the lengths of --gsp-…", "input-len", "output-len", "dataset-path")
	} else {
		ignore("it applies only with --dataset-name "+sharedPrefixes, "gsp-num-groups", "gsp-system-prompt-len", "gsp-question-len", "gsp-output-len")
	}
	if f.Dataset.Name == "mmmu" {
		ignore("the questions have their own lengths", "input-len")
	}
	if f.VLLM {
		ignore("it applies only with --backend sglang", "client-stream-interval", "parallel-batch")
	}
	if !f.profiled {
		ignore("it applies only with --profile", "profile-steps", "profile-by-stage", "profile-prefix", "profile-output-dir")
	}
	if !f.ShowReport {
		ignore("it applies only with --show-report", "hourly-price")
	}
	if f.ArrayFile == "" {
		ignore("it applies only with --pydantic-result-filename", "server-args-for-metrics")
	}
}
