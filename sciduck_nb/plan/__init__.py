"""Makes a resolved query faster without changing its answer: select fewer cells, then fold them."""
