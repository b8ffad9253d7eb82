package model

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"tacho/engine/internal/settings"
)

// inertKeys are those of config.json that change nothing that a model computes as it generates: they
// describe the file, concern training or other heads, or count only under a switch that is read.
var inertKeys = strings.Fields(`_name_or_path _commit_hash transformers_version unsloth_version unsloth_fixed transformers.js_config is_llama_config
	_attn_implementation _attn_implementation_autoset use_cache cache_implementation return_dict output_attentions output_hidden_states
	output_router_logits chunk_size_feed_forward torchscript use_bfloat16 tf_legacy_loss task_specific_params
	bos_token_id pad_token_id sep_token_id unk_token_id
	initializer_range attention_dropout attn_pdrop embd_pdrop resid_pdrop router_aux_loss_coef router_jitter_noise pretraining_tp gradient_checkpointing
	id2label label2id num_labels problem_type finetuning_task classifier_dropout
	summary_activation summary_first_dropout summary_proj_to_labels summary_type summary_use_proj
	n_ctx reorder_and_upcast_attn add_cross_attention sliding_window max_window_layers sliding_window_pattern _sliding_window_pattern
	auto_map aux_loss_alpha seq_aux ep_size moe_router_dtype qk_head_dim experts_per_token initial_context_length mlp_only_layers
	num_nextn_predict_layers mtp_num_hidden_layers mtp_use_dedicated_embeddings index_share_for_mtp_iteration expert_dtype
	vision_config image_token_id video_token_id vision_start_token_id vision_end_token_id`)

// refuseLacking fails on the keys that change every family's model in ways that tacho lacks.
func refuseLacking(s settings.Object) {
	if !s.Flag("is_causal", true) {
		s.Fail("is_causal is false, but tacho has only causal attention")
	}
	if s.Flag("is_encoder_decoder", false) {
		s.Fail("is_encoder_decoder is true, but tacho has only decoders")
	}
	for _, lack := range [][2]string{
		{"attention_chunk_size", "chunked attention"}, {"per_layer_config", "settings for single layers"}, {"transformers_weights", "other names for the weights' file"},
	} {
		if !s.Empty(lack[0]) {
			s.Reject(lack[0], "null, since tacho lacks "+lack[1])
		}
	}
}

// require fails if a key has another value than the one that tacho's model is built for.
func require(s settings.Object, key string, value any) {
	if s.Has(key) && !reflect.DeepEqual(s.Values[key], value) {
		s.Reject(key, fmt.Sprintf("%v, which is all that tacho has for this model", value))
	}
}

// UnknownKeys returns those that have a value, have not been read, and are neither inert nor among the others.
func UnknownKeys(s settings.Object, others []string) []string {
	return slices.DeleteFunc(s.Unread(maps.Keys(s.Values)), func(key string) bool {
		return s.Values[key] == nil || slices.Contains(inertKeys, key) || slices.Contains(others, key)
	})
}
