# The benchmarks' targets, which the Makefile includes. Paths are relative to the repository root.

# The directory of public data: see benchmarks/__init__.py.
DATA ?= data

.PHONY: compatibility

.venv/peers: .venv/installed
	$(INSTALL) --editable '.[peers]'
	touch $@

# Compares the working tree with a reference commit: see benchmarks/compatibility/__init__.py.
compatibility: install
	$(BIN)/python -m benchmarks.compatibility $(ARGS)

# `make bench-words` runs benchmarks/words.py, and so on. ARGS is passed to it.
bench-%: .venv/peers
	$(BIN)/python -m benchmarks.$(subst -,_,$*) $(DATA) $(ARGS)

bench-features: install-gensim models/chat15 models/chat-memory $(addprefix models/reasoning/stars/,reasoner tokens)

# The word benchmarks run both Tercet and its peers in gensim's environment.
.venv-gensim/benchmarks: .venv-gensim/installed
	$(@D)/bin/python $(PIP_INSTALL) --group gensim-benchmarks
	touch $@

bench-words bench-words-queries: bench-%: .venv-gensim/benchmarks
	$(GENSIM_PYTHON) -m benchmarks.$(subst -,_,$*) $(DATA) $(ARGS)

# Three seeds of every peer. It takes hours, and fastText needs a C++ compiler.
bench-words-goals: .venv-gensim/benchmarks
	.venv-gensim/bin/python $(PIP_INSTALL) fasttext
	$(GENSIM_PYTHON) -m benchmarks.words $(DATA) --peers gensim fastText --peer-runs 3 $(ARGS)

METHODS := $(addprefix models/,mse contrastive one-tower two-tower quant-c quant-d sonar-llm)

bench-methods: $(METHODS)
	$(BIN)/tercet concepts evaluate $(METHODS) --data $(DATA)/stories/valid.jsonl.gz --last --examples \
		--endings $(DATA)/stories/cloze-valid.jsonl.gz $(ARGS)

bench-space: models/space
bench-space-speed: models/space
bench-concepts: models/two-tower models/contrastive
bench-chat-replies bench-chat-export: models/chat
# bench-chat-likeness, -memory and -continuation train their own bots, in models/personal.
bench-chat-korean: models/chat-korean
bench-chat-reinforce: models/chat15 models/reinforced models/parrot

# The trained models that the benchmarks load.
models/chat15: | install
	$(BIN)/tercet chat train $(DATA)/dialogue/train.jsonl.gz -o $@ --minutes 15 --resume

models/chat: | install
	$(BIN)/tercet chat train $(DATA)/dialogue/train.jsonl.gz -o $@ --minutes 30 --resume

models/chat-memory: | install
	$(BIN)/tercet chat train $(DATA)/dialogue/valid.jsonl.gz -o $@ --memory --minutes 5 --resume

models/chat-korean: | install
	$(BIN)/tercet chat prepare $(DATA)/korean/ChatbotData.csv -o $@.jsonl --valid $@-unseen.jsonl --valid-share 0.01 --force
	$(BIN)/tercet chat train $@.jsonl -o $@ --resume

models/reinforced: | models/chat15
	$(BIN)/tercet chat reinforce models/chat15 $(DATA)/dialogue/train.jsonl.gz -o $@ --minutes 7 --resume

models/parrot: | models/chat15
	$(BIN)/tercet chat reinforce models/chat15 $(DATA)/dialogue/train.jsonl.gz -o $@ --minutes 6 --resume \
		--kl 0 --copy-penalty 0 --learning-rate 2e-4

models/space: | install
	$(BIN)/tercet concepts space $(DATA)/stories/train.jsonl.gz -o $@ --minutes 45 --resume

models/space-korean: | install
	$(BIN)/python -m benchmarks.space_korean $(DATA)

$(METHODS): models/%: | models/space
	$(BIN)/tercet concepts train $(DATA)/stories/train.jsonl.gz --space models/space -o $@ --method $* \
		--minutes 15 --resume

STORIES := $(DATA)/stories/train.jsonl.gz
DIALOGUE := $(DATA)/dialogue/train.jsonl.gz
GENERATED := models/scratch
THINK := $(BIN)/tercet think

bench-long-texts: models/thinker-articles models/tokens-articles
bench-thinking bench-thinking-speed bench-stories: models/thinker models/tokens
bench-thinking-replies: models/thinker-dialogue models/tokens-dialogue models/thinker-korean-replies models/two-tower-korean
bench-density: models/thinker $(addprefix models/segments-,sentence density)
bench-end-to-end: models/separate models/end-to-end
bench-guidance: models/separate/guides/arc
bench-languages: models/thinker-english models/thinker-korean
bench-llama: models/chat15
bench-serve: models/chat15 models/separate
bench-features: models/segments-sentence models/thinker models/two-tower-korean models/thinker-korean

$(GENERATED)/stories-sentence.jsonl: | install
	$(BIN)/python -m benchmarks.thinking_data $(DATA)

$(GENERATED)/stories-density.jsonl: | $(GENERATED)/stories-sentence.jsonl
	$(BIN)/tercet concepts split $| --by density > $@.partial
	mv $@.partial $@

models/thinking-space: | install
	$(BIN)/tercet concepts space $(STORIES) -o $@ --minutes 20 --resume

models/thinker: | models/thinking-space
	$(THINK) train $(STORIES) --space $| -o $@ --minutes 60 --resume

models/tokens: | install
	$(THINK) baseline $(STORIES) -o $@ --minutes 60 --resume

ARTICLES := $(GENERATED)/articles-train.jsonl

$(ARTICLES): | install
	$(BIN)/python -m benchmarks.articles $(DATA)

models/space-articles: | $(ARTICLES)
	$(BIN)/tercet concepts space $| -o $@ --minutes 45 --resume

bench-space-articles: models/space-articles
	$(BIN)/python -m benchmarks.space $(DATA) --space $< --text $(GENERATED)/articles-unseen.jsonl $(ARGS)

models/thinker-articles: | models/space-articles
	$(THINK) train $(ARTICLES) --space $| -o $@ --window 32 --minutes 60 --resume

models/tokens-articles: | $(ARTICLES)
	$(THINK) baseline $| -o $@ --minutes 60 --resume

models/thinker-dialogue: | models/thinking-space
	$(THINK) train $(DIALOGUE) --space $| -o $@ --minutes 5 --resume

models/tokens-dialogue: | install
	$(THINK) baseline $(DIALOGUE) -o $@ --minutes 5 --resume

models/thinker-korean: | $(GENERATED)/stories-sentence.jsonl
	$(BIN)/tercet concepts space $(GENERATED)/korean-train.jsonl -o $@-space --minutes 8 --resume --no-lexical
	$(THINK) train $(GENERATED)/korean-train.jsonl --space $@-space -o $@ --minutes 4 --resume

models/thinker-korean-replies: | models/space-korean $(GENERATED)/stories-sentence.jsonl
	$(THINK) train $(GENERATED)/korean-train.jsonl --space models/space-korean -o $@ --minutes 12 --resume

models/two-tower-korean: | models/space-korean $(GENERATED)/stories-sentence.jsonl
	$(BIN)/tercet concepts train $(GENERATED)/korean-train.jsonl --space models/space-korean -o $@ --minutes 4 --resume

models/separate: | models/thinking-space
	$(THINK) train $(STORIES) --space $| -o $@ --minutes 20 --resume

models/end-to-end: | models/thinking-space
	$(THINK) train $(STORIES) --space $| -o $@ --minutes 20 --resume --end-to-end

models/segments-sentence models/segments-density: models/segments-%: | $(GENERATED)/stories-%.jsonl
	$(BIN)/tercet concepts space $| -o $@-space --minutes 2 --resume
	$(BIN)/tercet concepts train $| --space $@-space -o $@ --minutes 1 --resume

models/separate/guides/arc: | models/separate
	$(THINK) reinforce $| $(STORIES) --reward benchmarks/moods.py:reward_sad_to_happy_arc --name arc --sentences 4 --resume

models/thinker-english: | install
	$(BIN)/tercet concepts space $(DIALOGUE) -o $@-space --minutes 2 --resume --no-lexical \
		--encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
	$(THINK) train $(DIALOGUE) --space $@-space -o $@ --minutes 4 --resume

# Reasoning. `make bench-stars` generates the problems, trains each model for MINUTES, and evaluates them all.
MINUTES ?= 30
SPACE_MINUTES ?= 5
PROBLEMS := models/reasoning
# For each benchmark: the arguments of `think task`, and those that its test file adds.
TASK_stars := stars
TASK_stars-people := stars --wording people
TASK_stars-korean := stars --wording korean
TASK_countdown-3 := countdown --size 3
TASK_countdown-4 := countdown --size 4 --count 500000
TASK_sudoku := sudoku
TASK_ordering := ordering
TEST_ordering := --size 4-6,8,12
TEST_stars := --size 2-3x2-4,4x4,6x4,2x8,3x8,3x16
TEST_stars-people := $(TEST_stars)
TEST_stars-korean := $(TEST_stars)
TEST_countdown-4 := --count 500
TASKS := stars stars-people stars-korean countdown-3 countdown-4 sudoku ordering
STAR_BASELINES := $(addprefix $(PROBLEMS)/stars/,planning-tokens masked-diffusion encoding-diffusion)
STAR_MODELS := $(STAR_BASELINES) $(addprefix $(PROBLEMS)/stars/,reasoner tokens next-concept)

$(TASKS:%=bench-%): bench-%: $(addprefix $(PROBLEMS)/%/,test.jsonl reasoner tokens)
	$(THINK) evaluate $(wordlist 2,3,$^) --data $< --plot $(<D)/sizes.png --force $(ARGS)
	$(THINK) evaluate $(wordlist 2,3,$^) --data $< --given-length $(ARGS)

bench-stars-methods: $(PROBLEMS)/stars/test.jsonl $(STAR_MODELS)
	$(THINK) evaluate $(STAR_MODELS) --data $< --plot $(<D)/methods.png --force $(ARGS)
	$(THINK) evaluate $(STAR_MODELS) --data $< --given-length $(ARGS)

bench-stars-steps: $(addprefix $(PROBLEMS)/stars/,long.jsonl reasoner tokens)
	$(THINK) evaluate $(wordlist 2,3,$^) --data $< --given-length --steps 1,2,4,8,16,32,auto --plot $(<D)/steps.png --force $(ARGS)

$(TASKS:%=$(PROBLEMS)/%/train.jsonl): $(PROBLEMS)/%/train.jsonl: | install
	$(THINK) task $(TASK_$*) -o $@

$(TASKS:%=$(PROBLEMS)/%/test.jsonl): $(PROBLEMS)/%/test.jsonl: | install
	$(THINK) task $(TASK_$*) $(TEST_$*) -o $@ --held-out

$(PROBLEMS)/stars/long.jsonl: | install
	$(THINK) task stars --size 3x4,3x8,3x16 -o $@ --held-out

$(TASKS:%=$(PROBLEMS)/%/reasoner): %/reasoner: | %/train.jsonl
	$(THINK) train $| -o $@ --minutes $(MINUTES) --resume

$(TASKS:%=$(PROBLEMS)/%/tokens): %/tokens: | %/train.jsonl
	$(THINK) baseline $| -o $@ --minutes $(MINUTES) --resume

# The space's time is not counted against the baselines that need it.
$(PROBLEMS)/stars/space: | install
	$(THINK) task stars --count 10000 -o $@.jsonl --force
	$(BIN)/tercet concepts space $@.jsonl -o $@ --decoder scratch-tiny --tune-encoder --minutes $(SPACE_MINUTES) --resume

$(filter-out %/masked-diffusion,$(STAR_BASELINES)): | $(PROBLEMS)/stars/space
$(STAR_BASELINES): $(PROBLEMS)/stars/%: | $(PROBLEMS)/stars/train.jsonl
	$(THINK) baseline $(@D)/train.jsonl -o $@ --method $* --minutes $(MINUTES) --resume \
		$(addprefix --space ,$(filter %/space,$|))

$(PROBLEMS)/stars/next-concept: | $(PROBLEMS)/stars/train.jsonl $(PROBLEMS)/stars/space
	$(BIN)/tercet concepts train $(@D)/train.jsonl --space $(@D)/space -o $@ --width 128 --minutes $(MINUTES) --resume \
		--no-recitation-guard
