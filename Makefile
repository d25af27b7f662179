PYTHON ?= python3
BIN := .venv/bin
PACKAGES := runtime calibration models export training benchmarks

# make demo SLIDE=path [MPP=0.5]
SLIDE ?=
MPP ?=
DEMO_SLIDE := $(or $(SLIDE),demo/phantom.svs)
PIXEL_SIZE := $(if $(MPP),--mpp $(MPP))

# make cells DATA=folder, where the folder holds cells/ (BRCA-M2C), ucsb/, breakhis/, atlas/, bach/ and regions/
DATA ?= ../shared/data
BUILT_IN := runtime/bundle/built_in
CREDIT := Data set 4: Patoloji Atlası, Serdar Balcı (MIT). The limits of doubt were chosen on BACH: Aresta et al., \
	Medical Image Analysis 56, 2019, labelled by two pathologists (CC BY-NC-ND 4.0).

.PHONY: demo cells test pytest test-slow test-gpu on-card lint

demo: .venv/demo.stamp $(if $(SLIDE),,demo/phantom.svs)
	$(BIN)/dbx-run "$(DEMO_SLIDE)" -o demo/results --device cpu $(PIXEL_SIZE)
	@# The same slide with the dual-branch example, from its export to its benchmark.
	$(BIN)/dbx-export starter -o demo/starter --device a2000 --device 3060
	@# INT8 that did not fail is named, since an inconclusive one runs only then.
	if $(BIN)/dbx-calibrate demo/starter --backend openvino $(if $(SLIDE),--data "$(SLIDE)" $(PIXEL_SIZE)); \
	then path="--precision int8"; else path=; fi; \
	$(BIN)/dbx-run "$(DEMO_SLIDE)" --model demo/starter -o demo/starter-results --device cpu $$path $(PIXEL_SIZE) && \
	$(BIN)/dbx-bench --device cpu --model demo/starter --baseline --rounds 2 $$path
	@printf '\nOpen demo/results/%s/report.html\n' "$$(basename "$(DEMO_SLIDE)")"

cells: .venv/test.stamp build/cells
	rm -rf build/cells-bundle
	$(BIN)/dbx-export build/cells -o build/cells-bundle --device a2000 --device 3060
	$(BIN)/dbx-calibrate build/cells-bundle --mpp 0.5 --tiles 1600 --data $(DATA)/cells/images \
		--data $(DATA)/ucsb --data $(DATA)/breakhis --data $(DATA)/atlas --data $(DATA)/regions
	rm -rf $(BUILT_IN)
	mv build/cells-bundle $(BUILT_IN)

build/cells: | .venv/test.stamp
	$(MAKE) build/wide-cells build/bach-half
	$(BIN)/dbx-train fit $(DATA)/cells --recipe slim --teacher build/wide-cells --mpp 0.5 -o $@ \
		--images $(DATA)/ucsb --images $(DATA)/breakhis --images $(DATA)/atlas --calibrate-on build/bach-half \
		--credit "$(CREDIT)"

build/wide-cells: | .venv/test.stamp
	$(BIN)/dbx-train fit $(DATA)/cells --recipe cells --images $(DATA)/ucsb --images $(DATA)/breakhis -o $@

# Every second image of each class chooses the limits of doubt. The others are kept for the figures.
build/bach-half:
	for class in Normal Benign InSitu Invasive; do mkdir -p $@/$$class; \
	ls $(DATA)/bach/$$class | sed -n 'p;n' | xargs -I {} cp $(DATA)/bach/$$class/{} $@/$$class; done

# Side by side, since mypy alone would leave a core idle.
test: .venv/test.stamp
	$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: .venv/test.stamp
	@# Where Python may not write bytecode, each command that a test starts would compile the source again.
	$(BIN)/python -m compileall -q $(PACKAGES) figures tests
	@# One process for each of two cores. More threads in each would only wait for one another.
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: .venv/test.stamp
	$(BIN)/pytest -m slow

test-gpu: .venv/test.stamp
	$(BIN)/pytest -m gpu

on-card: .venv/test.stamp
	rm -rf build/on-card
	$(BIN)/python -m figures.on_card -o build/on-card

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy cannot follow setup.cfg's mapping of folders to packages, so it gets a tree of links.
	mkdir -p build/links/dbx_edge
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/links/dbx_edge/$$package; done
	MYPYPATH=build/links $(BIN)/mypy $(PACKAGES:%=-p dbx_edge.%)
	MYPYPATH=build/links $(BIN)/mypy examples figures

demo/phantom.svs: | .venv/demo.stamp
	$(BIN)/python -m dbx_edge.calibration.phantom_slide $@

.venv/demo.stamp: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[export,rtx]"
	touch $@

.venv/test.stamp: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[train,rtx,onnxruntime,ray,serve,dicom,czi,zarr,dev]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
