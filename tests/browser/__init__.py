"""A package, so that `scope="package"` stops Playwright and its event loop before other tests run."""
