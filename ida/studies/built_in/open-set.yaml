description: Targets that hold images of no known class, adapted with --unknown.
experiments:
  - name: open-set
    data: office31
    tasks:
      [amazon->webcam open, dslr->webcam open, webcam->dslr open, amazon->dslr open,
       webcam->amazon open, dslr->amazon open]
    methods: [auto]
  - name: open-set
    data: real-shifts
    tasks:
      [studio->store+store-unknown, store->studio+studio-unknown,
       germany->belgium+belgium-unknown, belgium->germany+germany-unknown]
    methods: [auto]
  # What --unknown costs where no image is unknown: these two, side by side.
  - name: open-set
    data: office31
    tasks:
      [amazon->webcam, dslr->webcam, webcam->dslr, amazon->dslr, webcam->amazon, dslr->amazon]
    methods: [auto]
  - name: one-to-one
    data: office31
    tasks:
      [amazon->webcam, dslr->webcam, webcam->dslr, amazon->dslr, webcam->amazon, dslr->amazon]
    methods: [auto]
