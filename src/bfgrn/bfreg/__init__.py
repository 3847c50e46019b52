"""The models of Dai et al.: classification, imputation, forecasts and flows."""
