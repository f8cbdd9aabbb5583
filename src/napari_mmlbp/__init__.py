"""Grade multispectral biopsy images by their texture."""
