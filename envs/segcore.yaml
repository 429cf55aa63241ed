# For `--sdm conda`, for `embedding: gensim`, and for installing without a C compiler.
# The versions are those of constraints.txt, since they enter the cache keys.
channels:
  - conda-forge
dependencies:
  - python=3.14
  # These have no wheel for Python 3.14.
  - gensim=4.4.0
  - immutables=0.21
  # gensim's dependencies, which pip would otherwise have to replace.
  - numpy=2.5.5
  - scipy=1.18.1
  - smart_open=7.7.1
  - pip
  - pip:
      - affine==3.0.1
      - astropy==8.0.3
      - czifile==2026.12.12
      - h5py==3.16.0
      - imagecodecs==2027.1.1
      - jinja2==3.1.6
      - lazy-loader==0.6
      - liffile==2026.10.14
      - mrcfile==1.5.4
      - nd2==0.12.1
      - networkx==3.7
      - numba==0.68.1
      - onnxruntime==1.32.0
      - opencv-python-headless==5.1.0.95
      - openpyxl==3.1.5
      - orjson==3.13.0
      - pandas==3.1.2
      - pi-heif-decoder==1.7.0.post4
      - pillow==13.1.0
      - pydantic==2.14.4
      - pydicom==3.0.2
      - pyogrio==0.13.0
      - pywavelets==1.10.0
      - pyyaml==6.0.5
      - rasterio==1.5.2
      - roifile==2027.1.1
      - scikit-image==0.26.0
      - scikit-learn==1.10.0
      - shapely==2.2.0
      - simpleeval==1.0.8
      - simplejpeg==1.10.1
      - threadpoolctl==3.8.0
      - tifffile==2027.1.6
      - zarr==3.5.0
