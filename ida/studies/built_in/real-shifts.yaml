description: The default on six real shifts, on Office-31, on wide gaps, and with a few labels.
experiments:
  - name: real-shifts
    data: real-shifts
    tasks:
      [bccd->jtsc, bccd->cellavision, jtsc->bccd, jtsc->cellavision, cellavision->bccd,
       cellavision->jtsc, studio->store, store->studio, germany->belgium, belgium->germany,
       mono->poly, poly->mono, neu->xsdd, xsdd->neu, ankara->massey, massey->ankara]
    methods: [source, auto]
  - name: one-to-one
    data: office31
    tasks:
      [amazon->webcam, dslr->webcam, webcam->dslr, amazon->dslr, webcam->amazon, dslr->amazon]
    methods: [source, auto]
  - name: described
    data: real-shifts
    about: white blood cells under a microscope
    tasks:
      [bccd->jtsc, bccd->cellavision, jtsc->bccd, jtsc->cellavision, cellavision->bccd,
       cellavision->jtsc]
    methods: [auto]
  - name: described
    data: real-shifts
    about: fruit and vegetables
    tasks:
      [studio->store, store->studio]
    methods: [auto]
  - name: described
    data: real-shifts
    about: traffic signs
    tasks:
      [germany->belgium, belgium->germany]
    methods: [auto]
  - name: described
    data: real-shifts
    about: electroluminescence images of solar cells
    tasks:
      [mono->poly, poly->mono]
    methods: [auto]
  - name: described
    data: real-shifts
    about: defects on a steel surface
    tasks:
      [neu->xsdd, xsdd->neu]
    methods: [auto]
  - name: described
    data: real-shifts
    about: the digits of sign language
    tasks:
      [ankara->massey, massey->ankara]
    methods: [auto]
  - name: wide-gaps
    data: office-caltech10
    tasks:
      [amazon->caltech-edges, amazon->caltech-noise, amazon->caltech-edges long-tail,
       amazon->caltech-noise long-tail, amazon->caltech-edges cut, amazon->caltech-noise cut]
    methods: [source, auto]
  - name: wide-gaps
    data: office31
    tasks:
      [amazon->webcam-cartoon, amazon->webcam-blur, amazon->webcam-cartoon long-tail,
       amazon->webcam-blur long-tail, amazon->webcam-cartoon cut, amazon->webcam-blur cut]
    methods: [source, auto]
  - name: few-labels
    data: real-shifts
    tasks:
      [bccd->jtsc labels=10, bccd->cellavision labels=10, jtsc->bccd labels=10,
       jtsc->cellavision labels=10, cellavision->bccd labels=10, cellavision->jtsc labels=10,
       studio->store labels=10, store->studio labels=10, germany->belgium labels=10,
       belgium->germany labels=10, mono->poly labels=10, poly->mono labels=10,
       neu->xsdd labels=10, xsdd->neu labels=10,
       ankara->massey labels=10, massey->ankara labels=10]
    methods: [auto]
  - name: few-labels
    data: real-shifts
    tasks:
      [bccd->jtsc labels=30, bccd->cellavision labels=30, jtsc->bccd labels=30,
       jtsc->cellavision labels=30, cellavision->bccd labels=30, cellavision->jtsc labels=30,
       studio->store labels=30, store->studio labels=30, germany->belgium labels=30,
       belgium->germany labels=30, mono->poly labels=30, poly->mono labels=30,
       neu->xsdd labels=30, xsdd->neu labels=30,
       ankara->massey labels=30, massey->ankara labels=30]
    methods: [auto]
  - name: few-labels
    data: real-shifts
    tasks:
      [bccd->jtsc labels=100, bccd->cellavision labels=100, jtsc->bccd labels=100,
       jtsc->cellavision labels=100, cellavision->bccd labels=100, cellavision->jtsc labels=100,
       studio->store labels=100, store->studio labels=100, germany->belgium labels=100,
       belgium->germany labels=100, mono->poly labels=100, poly->mono labels=100,
       neu->xsdd labels=100, xsdd->neu labels=100,
       ankara->massey labels=100, massey->ankara labels=100]
    methods: [auto]
  - name: few-labels
    data: real-shifts
    tasks:
      [bccd->jtsc random-labels=30, bccd->cellavision random-labels=30,
       jtsc->bccd random-labels=30, jtsc->cellavision random-labels=30,
       cellavision->bccd random-labels=30, cellavision->jtsc random-labels=30,
       studio->store random-labels=30, store->studio random-labels=30,
       germany->belgium random-labels=30, belgium->germany random-labels=30,
       mono->poly random-labels=30, poly->mono random-labels=30, neu->xsdd random-labels=30,
       xsdd->neu random-labels=30,
       ankara->massey random-labels=30, massey->ankara random-labels=30]
    methods: [auto]
  - name: few-labels
    data: office31
    tasks:
      [amazon->webcam labels=30, dslr->webcam labels=30, webcam->dslr labels=30,
       amazon->dslr labels=30, webcam->amazon labels=30, dslr->amazon labels=30]
    methods: [auto]
  - name: rare-classes
    data: fish
    tasks:
      [examples->reef, examples->reef labels=30, examples->reef labels=100,
       examples->reef labels=300]
    methods: [auto]
