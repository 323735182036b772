//! Time on the GPU, as CUPTI reports it.
