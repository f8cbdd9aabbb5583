name: napari-mmlbp
display_name: MMLBP biopsy grading
