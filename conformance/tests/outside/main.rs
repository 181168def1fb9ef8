//! ACDP against what others made: Python's libraries, and the specification's golden vectors.

mod python;
mod vectors;
