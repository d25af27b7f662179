"""The contract that runs a bundle's graphs on one device, and a module for each library that fulfils it.
A library is imported only when its backend is opened."""
